//! The options for studying a lazy restore: a trace of its faults, and another working set.

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use thawbox::snapshotter::{probe, read_page_list};
use thawbox::{Error, Options, PageOwner, RestoreMode, Result, Sandbox, Template};

use crate::console::cannot;
use crate::text;

#[derive(clap::Args)]
pub struct ResearchOptions {
    /// Write each page fault's time, page, latency and owner to this file, as CSV
    #[arg(long, value_name = "FILE")]
    fault_trace: Option<PathBuf>,
    /// Prefetch these pages, in order: one number a line, or a fault trace
    #[arg(long, value_name = "FILE")]
    working_set: Option<PathBuf>,
}

/// The file that a trace will go to.
pub struct Export<'a> {
    file: File,
    path: &'a Path,
    /// A sandbox of the same snapshot, which is asked what its pages held. It is started early, for
    /// the jail's sake, and loads nothing until the traced one has ended.
    untouched: Sandbox,
}

impl ResearchOptions {
    /// Refuses an option that means nothing in this mode.
    pub fn check(&self, mode: RestoreMode) -> Result<(), clap::Error> {
        use RestoreMode::{Auto, Prefetch, Uffd};
        let (option, modes) = match (&self.working_set, &self.fault_trace) {
            (Some(_), _) if !matches!(mode, Auto | Prefetch) => ("working-set", "prefetch"),
            (_, Some(_)) if !matches!(mode, Auto | Prefetch | Uffd) => {
                ("fault-trace", "uffd or prefetch")
            }
            _ => return Ok(()),
        };
        let message = format!("'--{option}' means nothing with '--restore {mode}'; use {modes}\n");
        Err(clap::Error::raw(ErrorKind::ArgumentConflict, message))
    }

    pub fn is_asked_for(&self) -> bool {
        self.working_set.is_some() || self.fault_trace.is_some()
    }

    /// Starts a sandbox as these options ask. `mode` is that of `options`.
    pub fn start(
        &self,
        template: &Template,
        options: Options,
        mode: RestoreMode,
    ) -> Result<(Sandbox, Option<Export<'_>>)> {
        let (options, working_set) = match (&self.working_set, &self.fault_trace, mode) {
            (Some(path), ..) => (options, Some(read_working_set(path, template.pages(options))?)),
            (.., RestoreMode::Auto) if probe::io_uring().is_err() => {
                (options.restore(RestoreMode::Uffd), None)
            }
            _ => (options, None),
        };
        let untouched = self.fault_trace.as_ref().map(|_| {
            let mut sandbox = Sandbox::start_with(template, options.restore(RestoreMode::Uffd))?;
            sandbox.prime().map(|()| sandbox)
        });
        let untouched = untouched.transpose()?;
        let sandbox = Sandbox::start_traced(template, options, working_set)?;
        // Only now, since it may be the file that the working set came from.
        let export = self.fault_trace.as_deref().zip(untouched).map(|(path, untouched)| {
            let file = File::create(path).map_err(cannot("write the fault trace", path))?;
            Ok::<_, Error>(Export { file, path, untouched })
        });
        Ok((sandbox, export.transpose()?))
    }
}

impl Export<'_> {
    /// The faults are written even if their owners cannot be found.
    pub fn write(mut self, sandbox: &mut Sandbox) -> Result<()> {
        let trace = sandbox.faults()?;
        let owners = self.untouched.page_owners(&trace.pages());
        let fields = |page| match owners.iter().find_map(|it| it.get(&page)).map(|it| &**it) {
            Some(PageOwner::Process { pid, name, area }) => {
                ["process".into(), pid.to_string(), name.clone(), area.clone()]
            }
            Some(PageOwner::File(path)) => ["file", "", "", path].map(Into::into),
            Some(PageOwner::Kernel) => ["kernel", "", "", ""].map(Into::into),
            Some(PageOwner::Free) => ["free", "", "", ""].map(Into::into),
            _ => Default::default(),
        };
        let written = trace.write_csv_with(self.file, ["owner", "pid", "process", "file"], fields);
        written.map_err(cannot("write the fault trace", self.path)).and(owners.map(drop))
    }
}

fn read_working_set(path: &Path, pages: u32) -> Result<Vec<u32>> {
    let list = File::open(path).and_then(|file| read_page_list(text::reader(file), pages));
    list.map_err(cannot("read the working set in", path))
}
