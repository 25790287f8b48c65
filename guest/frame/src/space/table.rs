//! Page tables: their entries, and where they come from and go.
//!
//! Under shadow paging the host keeps a copy of each table for as long as it can, and emulates
//! every write to one above the lowest level. So a freed table is kept for reuse at its own level.

use core::cell::RefCell;
use core::ops::Range;

use abi::control;
use abi::layout::{BLOCK, DIRECT_MAP, PAGE, entry};
use abi::ring::Shared;

use super::tlb::TLB;
use crate::memory::frames::{FRAMES, Pool, Priority};
use crate::memory::{OutOfMemory, PAGE_SIZE};
use crate::physical::Physical;

/// The level of a root. Tables of level 0 map pages.
pub const ROOT_LEVEL: u32 = 3;

/// A bit that the CPU ignores, which marks an entry as [recycled](super::recycle).
pub const RECYCLED: u64 = 1 << 10;

const ENTRIES: usize = 512;

crate::global! {
    static SPARE: [RefCell<Spare<u64, 64>>; ROOT_LEVEL as usize + 1] = Default::default();
}

/// A bounded stack that needs no heap, since the heap itself needs tables.
pub struct Spare<T, const N: usize> {
    items: [Option<T>; N],
    len: usize,
}

impl<T, const N: usize> Default for Spare<T, N> {
    fn default() -> Self {
        Self { items: [const { None }; N], len: 0 }
    }
}

impl<T, const N: usize> Spare<T, N> {
    /// Says whether there was room.
    pub fn push(&mut self, item: T) -> bool {
        let Some(slot) = self.items.get_mut(self.len) else { return false };
        *slot = Some(item);
        self.len += 1;
        true
    }

    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        self.items[self.len].take()
    }
}

/// A page table.
#[derive(Clone, Copy)]
pub struct Table {
    pub address: u64,
    pub level: u32,
}

impl Table {
    /// The root that maps only the kernel.
    pub fn kernel_root() -> Self {
        Self { address: Physical.load(control!(boot_root)), level: ROOT_LEVEL }
    }

    /// An empty table; a root maps the kernel.
    pub fn allocate(level: u32, priority: Priority) -> Result<Self, OutOfMemory> {
        if let Some(address) = SPARE[level as usize].borrow_mut().pop() {
            return Ok(Self { address, level });
        }
        let table = Self { address: FRAMES.allocate(Pool::Tables, priority)?.address, level };
        Physical.zero(table.address, PAGE_SIZE);
        if level == ROOT_LEVEL {
            table.set(DIRECT_MAP as usize, Self::kernel_root().get(DIRECT_MAP as usize));
        }
        Ok(table)
    }

    /// Makes `frame` the table that maps the GiB of physical memory from `start`.
    pub fn extend_direct_map(frame: u64, start: u64) {
        for index in 0..ENTRIES as u64 {
            Physical.store(frame + 8 * index, (start + index * BLOCK) | entry::BLOCK);
        }
        let at = (DIRECT_MAP + start) as usize;
        let kernel = Self::kernel_root().child(at).expect("the host maps the kernel");
        kernel.set(at, frame | entry::TABLE);
    }

    /// Frees a table that is empty again and that no other points to.
    pub fn free(self) {
        if !SPARE[self.level as usize].borrow_mut().push(self.address) {
            TLB.release_tables();
            FRAMES.free(self.address);
        }
    }

    /// The bytes of address space that one entry covers.
    #[inline]
    pub fn span(self) -> usize {
        (PAGE as usize) << (9 * self.level)
    }

    #[inline]
    fn slot(self, at: usize) -> u64 {
        self.address + 8 * ((at >> (12 + 9 * self.level)) % ENTRIES) as u64
    }

    /// The entry for virtual address `at`.
    #[inline]
    pub fn get(self, at: usize) -> u64 {
        Physical.load(self.slot(at))
    }

    #[inline]
    pub fn set(self, at: usize, entry: u64) {
        Physical.store(self.slot(at), entry);
    }

    /// The table below that covers `at`. A huge page has none.
    #[inline]
    pub fn child(self, at: usize) -> Option<Self> {
        let entry = self.get(at);
        let is_table = entry & (entry::PRESENT | entry::HUGE) == entry::PRESENT;
        is_table.then(|| Self { address: entry & entry::ADDRESS, level: self.level - 1 })
    }

    /// The table of `level` that covers `at`. Those on the way are made, and counted in `made`.
    pub fn descend(
        mut self,
        at: usize,
        level: u32,
        priority: Priority,
        made: &mut usize,
    ) -> Result<Self, OutOfMemory> {
        while self.level > level {
            self = match self.child(at) {
                Some(child) => child,
                None => {
                    let child = Self::allocate(self.level - 1, priority)?;
                    self.set(at, child.address | entry::TABLE);
                    *made += 1;
                    child
                }
            };
        }
        Ok(self)
    }

    /// The parts into which this table's entries cut `range`.
    fn parts(self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let span = self.span();
        (range.start & !(span - 1)..range.end)
            .step_by(span)
            .map(move |start| start.max(range.start)..(start + span).min(range.end))
    }

    /// Replaces each page's entry in `range` by what `change` makes of its address and entry.
    pub fn change_pages(self, range: Range<usize>, change: &mut impl FnMut(usize, u64) -> u64) {
        self.change_entries(range, 0, change);
    }

    /// The same for the entries whose [`RECYCLED`] bit is `mark`.
    pub fn change_entries(
        self,
        range: Range<usize>,
        mark: u64,
        change: &mut impl FnMut(usize, u64) -> u64,
    ) {
        if self.level > 0 {
            for part in self.parts(range) {
                if let Some(child) = self.child(part.start) {
                    child.change_entries(part, mark, change);
                }
            }
            return;
        }
        // Most entries of most tables are empty, so this loop is kept tight.
        let first = self.slot(range.start);
        for index in 0..range.len().div_ceil(PAGE_SIZE) {
            let slot = first + 8 * index as u64;
            let old = Physical.load(slot);
            if old != 0 && old & RECYCLED == mark {
                let new = change(range.start + index * PAGE_SIZE, old);
                if new != old {
                    Physical.store(slot, new);
                }
            }
        }
    }

    /// Frees the empty tables below this one, which covers `range`, and counts those that stay.
    /// `None` means that this table is empty too.
    pub fn prune(self, range: Range<usize>) -> Option<usize> {
        if self.level == 0 {
            return range.step_by(PAGE_SIZE).any(|at| self.get(at) != 0).then_some(0);
        }
        let mut kept = 0;
        for part in self.parts(range) {
            let Some(child) = self.child(part.start) else {
                // A huge page stands for a full table.
                kept += usize::from(self.get(part.start) != 0);
                continue;
            };
            match child.prune(part.clone()) {
                Some(below) => kept += below + 1,
                None => {
                    self.set(part.start, 0);
                    child.free();
                }
            }
        }
        (kept > 0).then_some(kept)
    }
}
