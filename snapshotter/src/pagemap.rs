//! Asks the kernel which pages of a mapping have become the process's own.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use zerocopy::IntoBytes;

use crate::PAGE_SIZE;
use crate::mapping::Mapping;

const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
const OF_A_FILE: u64 = 1 << 61;
const PAGES_PER_READ: u32 = 8192;

/// The pages that are anonymous memory, as a write to a private mapping makes them.
pub fn private_pages(mapping: &Mapping) -> io::Result<Vec<u32>> {
    let pagemap = File::open("/proc/self/pagemap")?;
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
