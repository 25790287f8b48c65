//! Makes one template cold, and leaves the rest of the host's page cache alone.
#![allow(unsafe_code, reason = "mincore has no safe wrapper")]

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use memmap2::MmapOptions;
use rustix::fs::{Advice, fadvise};

use crate::store;

/// Pages that are still being read ahead cannot be dropped, so it takes some tries.
const TRIES: usize = 200;

/// The files of a template in the benchmarks' store.
pub fn files_of(template: &str) -> impl Iterator<Item = PathBuf> {
    let folder = fs::read_dir(store().path().join("templates").join(template));
    folder.expect("the template was built").map(|entry| entry.expect("it can be listed").path())
}

/// Drops a template's files from the page cache. It panics if any page stays, as one that is mapped
/// does.
pub fn evict(template: &str) {
    for path in files_of(template) {
        let file = File::open(&path).expect("a template's files can be read");
        file.sync_data().expect("they can be flushed");
        let is_cold = (0..TRIES).any(|_| {
            fadvise(&file, 0, None, Advice::DontNeed).expect("the advice is valid");
            let is_cold = cached_pages(&file) == 0;
            thread::sleep(Duration::from_millis(if is_cold { 0 } else { 5 }));
            is_cold
        });
        assert!(is_cold, "{} stays in the page cache", path.display());
    }
}

fn cached_pages(file: &File) -> usize {
    let view = MmapOptions::new().map_raw_read_only(file).expect("the file can be mapped");
    let mut flags = vec![0_u8; view.len().div_ceil(thawbox::snapshotter::PAGE_SIZE)];
    // SAFETY: the range is mapped, and the kernel writes one byte for each of its pages.
    let result = unsafe { libc::mincore(view.as_mut_ptr().cast(), view.len(), flags.as_mut_ptr()) };
    assert_eq!(result, 0, "mincore: {}", std::io::Error::last_os_error());
    flags.iter().filter(|&&flag| flag & 1 != 0).count()
}
