//! Makes some files cold, and leaves the rest of the host's page cache alone.
#![allow(unsafe_code, reason = "mincore has no safe wrapper")]

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use memmap2::MmapOptions;
use rustix::fs::{Advice, fadvise};
use thawbox::Store;
use thawbox::snapshotter::PAGE_SIZE;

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

fn cached_pages(file: &File) -> io::Result<usize> {
    let view = MmapOptions::new().map_raw_read_only(file)?;
    let mut flags = vec![0_u8; view.len().div_ceil(PAGE_SIZE)];
    // SAFETY: the range is mapped, and the kernel writes one byte for each of its pages.
    match unsafe { libc::mincore(view.as_mut_ptr().cast(), view.len(), flags.as_mut_ptr()) } {
        0 => Ok(flags.iter().filter(|&&flag| flag & 1 != 0).count()),
        _ => Err(io::Error::last_os_error()),
    }
}
