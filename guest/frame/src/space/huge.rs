//! Showing the CPU a block of the image as one huge page.
//!
//! A restored guest pays for its first touch of each page, however large. So where a table maps a
//! whole block of the image in order, the entry above it maps the block itself. The table stays,
//! out of the CPU's sight, as the record of what is mapped, and is linked again before it changes.

use core::ops::Range;

use abi::layout::entry::{self, ADDRESS, NO_EXECUTE, PRESENT, WRITABLE};
use abi::layout::{BLOCK, RAM};

use super::AddressSpace;
use super::table::Table;
use super::tlb::TLB;
use crate::memory::PAGE_SIZE;

/// The size of a huge page.
pub const BLOCK_SIZE: usize = BLOCK as usize;

/// A block of addresses that is one huge page.
#[derive(Clone, Copy)]
pub(super) struct Huge {
    pub start: usize,
    pub leaf: Table,
}

impl Huge {
    /// The part of `range` that lies in it.
    pub fn clamp(self, range: &Range<usize>) -> Range<usize> {
        range.start.max(self.start)..range.end.min(self.start + BLOCK_SIZE)
    }
}

impl AddressSpace {
    /// Makes a huge page of each block that `range` touches and that can be one. If any page of such
    /// a block can be run, all of them can.
    pub fn join(&mut self, range: Range<usize>) {
        for start in (range.start / BLOCK_SIZE * BLOCK_SIZE..range.end).step_by(BLOCK_SIZE) {
            if let Some(directory) = self.directory(start)
                && let Some(leaf) = directory.child(start)
                && let Some(entry) = huge_entry(leaf)
            {
                TLB.unlinking(self.root);
                directory.set(start, entry);
                self.huge.push(Huge { start, leaf });
            }
        }
    }

    /// The start of each huge page.
    pub fn huge_pages(&self) -> impl Iterator<Item = usize> {
        self.huge.iter().map(|huge| huge.start)
    }

    /// Undoes [`join`](Self::join) for each block that `range` touches.
    pub(super) fn split(&mut self, range: &Range<usize>) {
        while let Some(index) = self.huge.iter().position(|huge| !huge.clamp(range).is_empty()) {
            let Huge { start, leaf } = self.huge.swap_remove(index);
            TLB.unlinking(self.root);
            let directory = self.directory(start).expect("a huge page keeps its directory");
            directory.set(start, leaf.address | entry::TABLE);
        }
    }
}

/// The one entry that does the work of all those in `leaf`, if there is one.
fn huge_entry(leaf: Table) -> Option<u64> {
    let first = leaf.get(0) & ADDRESS;
    if first >= RAM || !first.is_multiple_of(BLOCK) {
        return None;
    }
    // From the end, where a block that is still being filled has its gap.
    let no_execute = (0..BLOCK_SIZE).step_by(PAGE_SIZE).rev().try_fold(NO_EXECUTE, |all, at| {
        let entry = leaf.get(at);
        let is_next = entry & (ADDRESS | PRESENT | WRITABLE) == (first + at as u64) | PRESENT;
        is_next.then_some(all & entry)
    })?;
    Some(first | entry::BLOCK & !WRITABLE | no_execute)
}
