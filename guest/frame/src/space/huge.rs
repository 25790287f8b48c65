//! Showing the CPU a block of the image, or of RAM, as one huge page.
//!
//! A restored guest pays for its first touch of each page, however large. So where a table maps a
//! whole block in order, the entry above it maps the block itself. The table stays,
//! out of the CPU's sight, as the record of what is mapped, and is linked again before it changes.

use core::ops::Range;

use abi::layout::entry::{self, ADDRESS, NO_EXECUTE, PRESENT, WRITABLE};
use abi::layout::{BLOCK, RAM};

use super::table::{RECYCLED, Table};
use super::tlb::TLB;
use super::{Access, AddressSpace, USER_END};
use crate::memory::frames::{FRAMES, Priority};
use crate::memory::{OutOfMemory, PAGE_SIZE, Page};
use crate::physical::Physical;

/// The size of a huge page.
pub const BLOCK_SIZE: usize = BLOCK as usize;

impl AddressSpace {
    /// Makes a huge page of each block of the image that `range` touches and that can be one. If any
    /// page of such a block can be run, all of them can.
    pub fn join(&mut self, range: Range<usize>) {
        for start in (range.start / BLOCK_SIZE * BLOCK_SIZE..range.end).step_by(BLOCK_SIZE) {
            if let Some(directory) = self.directory(start)
                && let Some(leaf) = directory.child(start)
                && let Some(entry) = huge_entry(leaf)
            {
                TLB.unlinking(self.root);
                directory.set(start, entry);
                self.huge.insert(start, leaf);
            }
        }
    }

    /// Maps a new block of RAM at `start`, as a huge page. It has zeros, and copies of the pages that
    /// were there.
    pub fn map_block(&mut self, start: usize, access: Access) -> Result<(), OutOfMemory> {
        let range = start..start + BLOCK_SIZE;
        assert!(range.end <= USER_END && start.is_multiple_of(BLOCK_SIZE), "no block starts there");
        self.split(&range);
        self.sweep(range.clone());
        let directory = self.root.descend(start, 1, Priority::Program, &mut self.tables)?;
        let block = FRAMES.allocate_whole().ok_or(OutOfMemory)?;
        let frames = (block..block + BLOCK).step_by(PAGE_SIZE);
        let leaf = match directory.child(start) {
            Some(leaf) => {
                TLB.unlinking(self.root);
                leaf
            }
            None => {
                Table::allocate(0, Priority::Program).inspect(|_| self.tables += 1).inspect_err(
                    |_| frames.clone().for_each(|frame| drop(Page::from_address(frame))),
                )?
            }
        };
        for (at, frame) in range.step_by(PAGE_SIZE).zip(frames) {
            match leaf.get(at) & ADDRESS {
                0 => self.resident += 1,
                old => {
                    Physical.copy(old, frame, PAGE_SIZE);
                    self.in_ram -= usize::from(!Page::from_address(old).is_image());
                }
            }
            self.in_ram += 1;
            leaf.set(at, access.entry_for(frame));
        }
        directory.set(start, leaf.get(start) | entry::HUGE);
        self.huge.insert(start, leaf);
        Ok(())
    }

    /// The start of each huge page.
    pub fn huge_pages(&self) -> impl Iterator<Item = usize> {
        self.huge.keys().copied()
    }

    /// Whether `at` lies in a huge page.
    pub fn is_huge(&self, at: usize) -> bool {
        self.huge.contains_key(&(at / BLOCK_SIZE * BLOCK_SIZE))
    }

    /// The start and the hidden table of each huge page that `range` touches.
    pub(super) fn huge_in(&self, range: &Range<usize>) -> impl Iterator<Item = (usize, Table)> {
        let starts =
            if range.is_empty() { 0..0 } else { range.start / BLOCK_SIZE * BLOCK_SIZE..range.end };
        self.huge.range(starts).map(|(&start, &leaf)| (start, leaf))
    }

    /// Makes small pages of each huge one that `range` touches.
    pub(super) fn split(&mut self, range: &Range<usize>) {
        while let Some((start, leaf)) = { self.huge_in(range).next() } {
            self.huge.remove(&start);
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
        let is_next =
            entry & (ADDRESS | PRESENT | WRITABLE | RECYCLED) == (first + at as u64) | PRESENT;
        is_next.then_some(all & entry)
    })?;
    Some(first | entry::BLOCK & !WRITABLE | no_execute)
}
