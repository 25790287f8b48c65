//! The files that `thawbox bench` reads and writes.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use thawbox_measure::{Error, Peer, Result, Results, output};

use crate::console::print;
use crate::text;

const LARGEST_PEER_FILE: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Outputs {
    /// Write every sample as JSON, which `compare` and `show` read
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write every sample as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write an HdrHistogram log
    #[arg(long, value_name = "FILE")]
    hdr: Option<PathBuf>,
    /// Write all three, and a report with charts as HTML and as Markdown
    #[arg(long, value_name = "FOLDER")]
    report: Option<PathBuf>,
}

impl Outputs {
    /// Fails now for what could not be written after the run. It changes no file that is there.
    pub fn check(&self) -> Result<()> {
        if let Some(folder) = &self.report {
            let tried = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
            tried.map_err(Error::file("write in", folder))?;
        }
        for path in self.files().filter(|path| !is_stdout(path)) {
            let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(".".as_ref());
            let tried = match path.exists() {
                true if !path.is_file() && !path.is_dir() => continue,
                true => File::options().append(true).open(path),
                false => tempfile::tempfile_in(folder),
            };
            tried.map_err(Error::file("write", path))?;
        }
        Ok(())
    }

    /// Writes all that it can, and then reports the first failure. The tables are printed unless a
    /// file is `-`.
    pub fn write(&self, results: &Results) -> Result<()> {
        let write = |path: &Option<PathBuf>, form: fn(&Results) -> String| match path {
            Some(path) if is_stdout(path) => Ok(print(&form(results))?),
            Some(path) => fs::write(path, form(results)).map_err(Error::file("write", path)),
            None => Ok(()),
        };
        let prints_tables = !self.files().any(|path| is_stdout(path));
        let written = [
            write(&self.json, output::json),
            write(&self.csv, output::csv),
            write(&self.hdr, output::hdr_log),
            self.report.iter().try_for_each(|folder| output::write_report(results, folder)),
            write(&prints_tables.then(|| "-".into()), output::text),
        ];
        written.into_iter().collect()
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.json, &self.csv, &self.hdr].into_iter().flatten()
    }
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn read_results(path: &Path) -> Result<Results> {
    let path = if path.is_dir() { &path.join("results.json") } else { path };
    let source = File::open(path).map(text::reader).map_err(Error::file("read", path))?;
    Results::read(&path.to_string_lossy(), source)
}

pub fn read_peers(path: &Path) -> Result<Vec<Peer>> {
    let read = File::open(path).and_then(|file| {
        let bytes = text::read(file, LARGEST_PEER_FILE, "it is larger than 1 MiB")?;
        String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8"))
    });
    Peer::parse(&path.to_string_lossy(), &read.map_err(Error::file("read", path))?)
}
