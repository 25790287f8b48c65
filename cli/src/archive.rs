//! `thawbox export` and `thawbox import`.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, IsTerminal};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use thawbox::snapshotter::unnamed;
use thawbox::{Error, Result, Store, Template};

use crate::console::{cannot, say};
use crate::progress::Meter;
use crate::values::{self, show_size};
use crate::workers;

#[derive(clap::Args)]
pub struct ExportArguments {
    /// The template
    name: String,
    /// The tar file to write, or - for standard output
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct ImportArguments {
    /// What `thawbox export` wrote, or - for standard input
    file: PathBuf,
    /// The template's name [default: the one that it had, unless that is `default`]
    name: Option<String>,
    /// Replace a template of that name
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    limits: ImportLimits,
}

// What `import` and `pull` let a template's author choose. Clap would show a doc comment as their summary.
#[derive(clap::Args)]
pub struct ImportLimits {
    /// The most memory that the template may give its sandboxes by default
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = values::size)]
    max_memory: u64,
}

impl ImportLimits {
    pub fn store(&self) -> Result<Store> {
        Ok(workers::store()?.max_import_memory(self.max_memory))
    }
}

/// Says so if the template has less memory than its author gave it.
pub fn note_lowered_memory(template: &Template) {
    if let Some(wanted) = template.settings().authors_memory {
        let [wanted, given] = [wanted, template.settings().memory].map(show_size);
        say(format_args!(
            "its author gave it {wanted} of memory, and here it has {given}; allow more with \
             --max-memory, or give a run more with -m"
        ));
    }
}

pub fn export(ExportArguments { name, file: path }: &ExportArguments) -> Result<u8> {
    let (store, failed) = (Store::from_env()?, cannot("write", path));
    if path == Path::new("-") {
        if io::stdout().is_terminal() {
            return Err(Error::InvalidInput(
                "an archive is no text; name a file, or redirect".into(),
            ));
        }
        store.export(name, BufWriter::new(io::stdout().lock()))?;
    } else if fs::metadata(path).is_ok_and(|status| !status.is_file()) {
        store.export(name, BufWriter::new(File::create(path).map_err(failed)?))?;
    } else {
        // An older file of that name stays until the new one is whole.
        let target = fs::canonicalize(path).unwrap_or_else(|_| Path::new(".").join(path));
        let folder = target.parent().unwrap_or(&target);
        let fill = |file: &File| {
            store.export(name, BufWriter::new(file))?;
            file.sync_all().map_err(&failed)
        };
        let file = unnamed::create(CWD, folder, OFlags::WRONLY, Mode::RUSR | Mode::WUSR);
        let draft = if let Some(file) = file.map_err(&failed)? {
            fill(&file)?;
            let link = |path: &Path| unnamed::name(&file, CWD, path);
            tempfile::Builder::new().make_in(folder, link).map_err(&failed)?.into_temp_path()
        } else {
            let draft = tempfile::NamedTempFile::new_in(folder).map_err(&failed)?;
            fill(draft.as_file())?;
            draft.into_temp_path()
        };
        draft.persist(target).map_err(|error| failed(error.error))?;
    }
    Ok(0)
}

pub fn import(ImportArguments { file: path, name, force, limits }: &ImportArguments) -> Result<u8> {
    let archive: Box<dyn io::Read> = match path == Path::new("-") {
        true => Box::new(io::stdin().lock()),
        false => Box::new(BufReader::new(File::open(path).map_err(cannot("read", path))?)),
    };
    let (store, name) = (limits.store()?, name.as_deref());
    let mut meter = Meter::new(name.unwrap_or("the template"));
    let template = store.import(archive, name, *force, &mut |progress| meter.show(progress))?;
    drop(meter);
    note_lowered_memory(&template);
    say(format_args!("imported {0:?}; use it with `thawbox run -T {0}`", template.name()));
    Ok(0)
}
