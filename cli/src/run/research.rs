//! The options for studying a lazy restore: a trace of its faults, and another working set.

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use thawbox::snapshotter::{probe, read_page_list};
use thawbox::{Error, Options, RestoreMode, Result, Sandbox, Template};

use thawbox_jobs::text;

#[derive(clap::Args)]
pub struct ResearchOptions {
    /// Write each page fault's time, page and latency to this file, as CSV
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

    /// Starts a sandbox as these options ask. `mode` is that of `options`.
    pub fn start(
        &self,
        template: &Template,
        options: Options,
        mode: RestoreMode,
    ) -> Result<(Sandbox, Option<Export<'_>>)> {
        let (options, working_set) = match (&self.working_set, &self.fault_trace, mode) {
            (None, None, _) => return Ok((Sandbox::start_with(template, options)?, None)),
            (Some(path), ..) => (options, Some(read_working_set(path, template.pages(options))?)),
            (.., RestoreMode::Auto) if probe::io_uring().is_err() => {
                (options.restore(RestoreMode::Uffd), None)
            }
            _ => (options, None),
        };
        let sandbox = Sandbox::start_traced(template, options, working_set)?;
        // Only now, since it may be the file that the working set came from.
        let export = self.fault_trace.as_deref().map(|path| {
            File::create(path).map(|file| Export { file, path }).map_err(unwritable(path))
        });
        Ok((sandbox, export.transpose()?))
    }
}

impl Export<'_> {
    pub fn write(self, sandbox: &mut Sandbox) -> Result<()> {
        sandbox.faults()?.write_csv(self.file).map_err(unwritable(self.path))
    }
}

fn read_working_set(path: &Path, pages: u32) -> Result<Vec<u32>> {
    let list = File::open(path).and_then(text::open).and_then(|text| read_page_list(text, pages));
    list.map_err(|cause| {
        Error::InvalidInput(format!("cannot read the working set in {}: {cause}", path.display()))
    })
}

fn unwritable(path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| {
        Error::InvalidInput(format!("cannot write the fault trace {}: {cause}", path.display()))
    }
}
