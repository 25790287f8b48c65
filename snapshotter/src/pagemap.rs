//! The kernel's list of this process's pages, which tells those that were touched or written.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use zerocopy::IntoBytes;

use crate::PAGE_SIZE;
use crate::mapping::Mapping;

const PATH: &str = "/proc/self/pagemap";
const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
const OF_A_FILE: u64 = 1 << 61;
const PAGES_PER_READ: u32 = 8192;

static KEPT: OnceLock<io::Result<File>> = OnceLock::new();

/// Opens the list now, for a process that is about to forbid itself all files, and will not fork.
pub fn keep_open() {
    KEPT.get_or_init(|| File::open(PATH));
}

/// The list, in the form of Linux's `pagemap`.
pub fn open() -> io::Result<File> {
    match KEPT.get() {
        Some(Ok(kept)) => kept.try_clone(),
        _ => File::open(PATH),
    }
}

/// The pages that are anonymous memory, as a write to a private mapping makes them.
pub(crate) fn private_pages(mapping: &Mapping) -> io::Result<Vec<u32>> {
    let pagemap = open()?;
    let (mut pages, mut buffer) = (Vec::new(), vec![0_u64; PAGES_PER_READ as usize]);
    for first in (0..mapping.pages()).step_by(PAGES_PER_READ as usize) {
        let entries = &mut buffer[..PAGES_PER_READ.min(mapping.pages() - first) as usize];
        let offset = (mapping.as_ptr().addr() / PAGE_SIZE + first as usize) * size_of::<u64>();
        pagemap.read_exact_at(entries.as_mut_bytes(), offset as u64)?;
        let is_private = |entry: u64| entry & PRESENT_OR_SWAPPED != 0 && entry & OF_A_FILE == 0;
        pages.extend(
            (first..).zip(entries).filter(|(_, it)| is_private(**it)).map(|(page, _)| page),
        );
    }
    Ok(pages)
}
