//! Handing a dead program's address space on to the next one, entries and all.
//!
//! Under shadow paging the first touch of a page is an exit to the host, and a short program does
//! little else. But the host keeps its translation for as long as each flush finds the same entry. So
//! a recycled space keeps its entries, marked, and the frames that were its alone. Where the next
//! program maps the same file, or takes the frame that was there for its own, it never faults.
//!
//! To the rest of this module a marked entry is no entry. The CPU does honour it, so the kernel must
//! [sweep](AddressSpace::sweep) every address that a program may use before it does.

use core::mem;
use core::ops::Range;

use abi::layout::entry::{ADDRESS, PRESENT, WRITABLE};

use super::table::{RECYCLED, Table};
use super::tlb::TLB;
use super::{AddressSpace, USER_END, pages_of, view};
use crate::memory::{OutOfMemory, PAGE_SIZE, Page};

/// In a marked entry: it holds the only reference to its frame. Without this it holds none, and is
/// read-only.
const OWNED: u64 = 1 << 11;

impl AddressSpace {
    /// Moves the tables to a new space that has nothing mapped. This one can only be dropped.
    pub fn recycle(&mut self) -> Self {
        self.recycle_range(0..USER_END);
        let root = mem::replace(&mut self.root, Table::kernel_root());
        let mut next = Self::with_tables(root, self.tables);
        next.recycled = 0..USER_END;
        next
    }

    /// Unmaps `range`, but leaves its entries for a later mapping there.
    pub fn recycle_range(&mut self, range: Range<usize>) {
        let range = pages_of(range);
        self.split(&range);
        let Range { start, end } = if self.is_recycled() { &self.recycled } else { &range }.clone();
        self.recycled = start.min(range.start)..end.max(range.end);
        self.root.change_pages(range, &mut |at, old| {
            let new = match view(old).is_exclusive() {
                _ if old & PRESENT == 0 => 0,
                true => old | RECYCLED | OWNED | WRITABLE,
                false => old & !WRITABLE | RECYCLED,
            };
            self.resident -= 1;
            self.in_ram -= usize::from(!view(old).is_image());
            if new & OWNED == 0 {
                drop(Page::from_address(old & ADDRESS));
            }
            TLB.changed(self.root, at, old, new);
            new
        });
    }

    /// Whether any of the last program's entries may be left.
    #[inline]
    pub fn is_recycled(&self) -> bool {
        !self.recycled.is_empty()
    }

    /// How many page tables it has.
    pub fn tables(&self) -> usize {
        self.tables
    }

    /// Removes what is left of the last program in `range`.
    #[inline]
    pub fn sweep(&mut self, range: Range<usize>) {
        let range = range.start.max(self.recycled.start)..range.end.min(self.recycled.end);
        if !range.is_empty() {
            if range == self.recycled {
                self.recycled = 0..0;
            }
            self.root.change_entries(pages_of(range), RECYCLED, &mut |at, old| {
                TLB.changed(self.root, at, old, 0);
                forget(old);
                0
            });
        }
    }

    /// A new page of zeros, which must be mapped at `at` next.
    #[inline]
    pub fn zeroed_for(&mut self, at: usize) -> Result<Page, OutOfMemory> {
        self.take_frame(at).inspect(|page| page.zero(0..PAGE_SIZE)).map_or_else(Page::zeroed, Ok)
    }

    /// A new copy of `original`, which must be mapped at `at` next.
    #[inline]
    pub fn copy_for(&mut self, at: usize, original: &Page) -> Result<Page, OutOfMemory> {
        let recycled = self.take_frame(at).inspect(|page| page.copy_from(original));
        recycled.map_or_else(|| original.duplicate(), Ok)
    }

    #[inline]
    fn take_frame(&mut self, at: usize) -> Option<Page> {
        let leaf = self.recycled.contains(&at).then(|| self.leaf(at))??;
        let entry = Some(leaf.get(at)).filter(|entry| entry & OWNED != 0)?;
        leaf.set(at, entry & !OWNED);
        Some(Page::from_address(entry & ADDRESS))
    }
}

/// Frees what a marked entry holds.
#[inline]
pub(super) fn forget(entry: u64) {
    if entry & OWNED != 0 {
        drop(Page::from_address(entry & ADDRESS));
    }
}
