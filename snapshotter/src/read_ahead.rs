//! Asks the kernel to bring pages of a file into its cache.

use std::fs::File;
use std::num::NonZeroU64;

use rustix::fs::{Advice, fadvise};

use crate::bytes;

/// The kernel cuts a request short at a limit of the device's, which is seldom below this.
const LONGEST_RUN: usize = 128;

/// Starts to read `pages` of `file` into the page cache, in runs, and does not wait for them.
pub fn read_ahead(file: &File, mut pages: Vec<u32>) {
    pages.sort_unstable();
    pages.dedup();
    for run in pages.chunk_by(|&a, &b| a + 1 == b).flat_map(|run| run.chunks(LONGEST_RUN)) {
        let len = NonZeroU64::new(bytes(run.len() as u32) as u64);
        // Only a hint.
        let _ = fadvise(file, bytes(run[0]) as u64, len, Advice::WillNeed);
    }
}
