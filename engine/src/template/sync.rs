//! Making a template survive a crash of the host, with as few waits for the disk as there can be.
//!
//! Syncs that are asked for together share one commit of the file system's journal and one flush of
//! the disk. One after another, each would also wait for all that others have written meanwhile.

use std::fs::File;
use std::io;
use std::panic::resume_unwind;
use std::path::Path;
use std::thread;

use super::Store;
use super::manifest::{self, Manifest};
use crate::{Error, Result, trace};

impl Store {
    /// Has a [snapshot](crate::Sandbox::snapshot) of a sandbox wait for the disk once, not twice.
    /// The price is that if the host crashes meanwhile, the name may lead to a damaged template
    /// instead of the one that it had.
    #[must_use]
    pub fn sync_once(mut self) -> Self {
        self.syncs_once = true;
        self
    }

    /// Waits until the template `name` is on the disk, and with it `others`: files and folders of
    /// the caller's, which then cost no wait of their own.
    pub fn sync(&self, name: &str, others: &[&File]) -> Result<()> {
        let folder = self.folder(name)?;
        let manifest = Manifest::read(name, &folder)?;
        let sync = || {
            let mut own = unsynced_files(&folder, &manifest)?;
            own.push(File::open(self.path().join("templates"))?);
            let all = own.iter().chain(others.iter().copied());
            // Freeing the template that this one has replaced may wait for the disk too.
            together(all, || self.clear_leftovers())
        };
        trace::phase("sync", sync).map_err(Error::file("write", &folder))
    }
}

/// Syncs a template's folder, and what is in it.
pub fn folder(folder: &Path, manifest: &Manifest) -> io::Result<()> {
    together(unsynced_files(folder, manifest)?.iter(), || {})
}

/// All others were synced as they were written.
fn unsynced_files(folder: &Path, manifest: &Manifest) -> io::Result<Vec<File>> {
    let snapshots = manifest.live_snapshots().map(|(_, name)| folder.join(name));
    let paths = snapshots.chain([folder.join(manifest::FILE_NAME), folder.into()]);
    paths.map(File::open).collect()
}

fn together<'a>(files: impl Iterator<Item = &'a File>, meanwhile: impl FnOnce()) -> io::Result<()> {
    thread::scope(|scope| {
        let start =
            |file: &'a File| (file, thread::Builder::new().spawn_scoped(scope, || file.sync_all()));
        let started = Vec::from_iter(files.map(start));
        meanwhile();
        started.into_iter().try_for_each(|(file, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            Err(_) => file.sync_all(),
        })
    })
}
