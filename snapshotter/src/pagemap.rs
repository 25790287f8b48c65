//! The kernel's list of this process's pages, which tells those that were touched or written.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use zerocopy::IntoBytes;

use crate::PAGE_SIZE;

const PATH: &str = "/proc/self/pagemap";
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;
const PAGES_PER_READ: usize = 8192;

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

/// The pages at `addresses` that are anonymous memory, as a write to a private mapping makes them.
/// They are numbered from the first address.
pub fn private_pages(addresses: Range<usize>) -> io::Result<Vec<u32>> {
    let mut pages = Vec::new();
    scan(&open()?, addresses, |page, entry| {
        if entry & (PRESENT | SWAPPED) != 0 && entry & OF_A_FILE == 0 {
            pages.push(page);
        }
    })?;
    Ok(pages)
}

/// How many bytes of memory a process has to itself at `addresses`. Unlike
/// [`private_pages`], it leaves out the page of zeros that a read maps.
pub fn held_bytes(process: u32, addresses: Range<usize>) -> io::Result<u64> {
    let mut pages = 0;
    scan(&File::open(format!("/proc/{process}/pagemap"))?, addresses, |_, entry| {
        pages += u64::from(entry & (EXCLUSIVE | SWAPPED) != 0 && entry & OF_A_FILE == 0);
    })?;
    Ok(pages * PAGE_SIZE as u64)
}

fn scan(
    pagemap: &File,
    addresses: Range<usize>,
    mut visit: impl FnMut(u32, u64),
) -> io::Result<()> {
    let (pages, mut buffer) = (addresses.len() / PAGE_SIZE, vec![0_u64; PAGES_PER_READ]);
    for first in (0..pages).step_by(PAGES_PER_READ) {
        let entries = &mut buffer[..PAGES_PER_READ.min(pages - first)];
        let offset = (addresses.start / PAGE_SIZE + first) * size_of::<u64>();
        pagemap.read_exact_at(entries.as_mut_bytes(), offset as u64)?;
        (first as u32..).zip(entries).for_each(|(page, entry)| visit(page, *entry));
    }
    Ok(())
}
