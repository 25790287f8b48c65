//! Makes some files cold, and leaves the rest of the host's page cache alone.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use rustix::fs::{Advice, fadvise};
use thawbox::Store;
use thawbox_sys::memory::cached_pages;

/// Pages that are still being read ahead cannot be dropped, so it takes some tries.
const TRIES: usize = 400;
const PAUSE: Duration = Duration::from_millis(5);

/// The folder that holds every file which a template is restored from.
pub fn folder_of(store: &Store, template: &str) -> PathBuf {
    store.path().join("templates").join(template)
}

/// Drops a file, or those in a folder, from the page cache. It fails if any page stays.
pub fn evict(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()));
    }
    let file = File::open(path)?;
    file.sync_data()?;
    for _ in 0..TRIES {
        fadvise(&file, 0, None, Advice::DontNeed)?;
        if cached_pages(&file)? == 0 {
            return Ok(());
        }
        thread::sleep(PAUSE);
    }
    Err(io::Error::other(format!(
        "{} stays in the page cache: another process is using it, or its file system is in memory",
        path.file_name().unwrap_or_default().display()
    )))
}
