//! Address spaces: which page a program sees at each address.

mod huge;
mod prefault;
mod recycle;
pub(crate) mod table;
pub(crate) mod tlb;

use alloc::collections::BTreeMap;
use core::cell::{Cell, RefCell};
use core::mem::ManuallyDrop;
use core::ops::Range;

use abi::layout::RAM;
use abi::layout::entry::{ACCESSED, ADDRESS, DIRTY, NO_EXECUTE, PRESENT, USER, WRITABLE};
use abi::ring::Shared;

pub use self::huge::BLOCK_SIZE;
pub use self::prefault::forget_plan as forget_prefault;
use self::table::{RECYCLED, ROOT_LEVEL, Spare, Table};
use self::tlb::TLB;
use crate::memory::frames::Priority;
use crate::memory::{OutOfMemory, PAGE_SIZE, Page, mirror};
use crate::physical::Physical;
use crate::window::{self, Slot};

/// The end of the addresses that a program can have.
pub const USER_END: usize = 0x7fff_ffff_f000;

/// A bit that the CPU ignores. It has no way to refuse reads alone.
const READABLE: u64 = 1 << 9;

/// The most tables that a dead space may have and still be kept.
const MAX_KEPT_TABLES: usize = 32;

crate::global! {
    /// Dead spaces with their empty tables still linked, and how many those are. The next process
    /// is likely to use the same addresses, and then writes to no table above the lowest level.
    static EMPTY_SPACES: RefCell<Spare<(Table, usize), 8>> = RefCell::default();
}

/// What a program may do with a page. With nothing allowed the page is still held.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Access {
    /// Load from it. Either of the other two allows this as well.
    pub read: bool,
    /// Store to it.
    pub write: bool,
    /// Run it.
    pub execute: bool,
}

impl Access {
    #[inline]
    fn of(entry: u64) -> Self {
        Self {
            read: entry & READABLE != 0,
            write: entry & WRITABLE != 0,
            execute: entry & NO_EXECUTE == 0,
        }
    }

    #[inline]
    fn entry_for(self, address: u64) -> u64 {
        let bit = |wanted: bool, bit: u64| if wanted { bit } else { 0 };
        let write = self.write && !view(address).is_image();
        address
            | (USER | ACCESSED | DIRTY)
            | bit(self.read || write || self.execute, PRESENT)
            | bit(self.read, READABLE)
            | bit(write, WRITABLE)
            | bit(!self.execute, NO_EXECUTE)
    }
}

/// The page in an entry, without a reference of its own.
#[inline]
fn view(entry: u64) -> ManuallyDrop<Page> {
    ManuallyDrop::new(Page::from_address(entry & ADDRESS))
}

/// The whole pages below [`USER_END`] that `range` touches.
fn pages_of(range: Range<usize>) -> Range<usize> {
    if range.is_empty() {
        return 0..0;
    }
    (range.start & !(PAGE_SIZE - 1)).min(USER_END)..range.end.min(USER_END)
}

/// A program's page tables. Each mapping holds a reference to its page.
pub struct AddressSpace {
    root: Table,
    resident: usize,
    in_ram: usize,
    /// The tables below the root.
    tables: usize,
    /// Empty tables are left in place, for the next mapping, until there are this many tables.
    prune_at: usize,
    /// The lowest-level table that was last used, and which block of addresses it covers.
    last_leaf: Cell<Option<(usize, Table)>>,
    /// The hidden table of each [huge] page, by its start.
    huge: BTreeMap<usize, Table>,
    /// No [recycled](recycle) entry lies outside this.
    recycled: Range<usize>,
    not_send: core::marker::PhantomData<Page>,
}

impl AddressSpace {
    /// A space with nothing mapped.
    pub fn new() -> Result<Self, OutOfMemory> {
        let (root, tables) = match EMPTY_SPACES.borrow_mut().pop() {
            Some(empty) => empty,
            None => (Table::allocate(ROOT_LEVEL, Priority::Program)?, 0),
        };
        Ok(Self::with_tables(root, tables))
    }

    fn with_tables(root: Table, tables: usize) -> Self {
        let (resident, in_ram, last_leaf, huge, recycled, not_send) = Default::default();
        let prune_at = 2 * tables.max(MAX_KEPT_TABLES);
        Self { root, resident, in_ram, tables, prune_at, last_leaf, huge, recycled, not_send }
    }

    /// Maps `page` at `at`, in place of whatever was there. A page of the image is never writable.
    ///
    /// # Panics
    /// If `at` is not the start of a page below [`USER_END`].
    #[inline]
    pub fn map(&mut self, at: usize, page: Page, access: Access) -> Result<(), OutOfMemory> {
        assert!(at < USER_END && at.is_multiple_of(PAGE_SIZE), "no page can be at {at:#x}");
        let leaf = match self.leaf(at) {
            Some(leaf) => leaf,
            None => self.root.descend(at, 0, Priority::Program, &mut self.tables)?,
        };
        self.in_ram += usize::from(!page.is_image());
        let (old, new) = (leaf.get(at), access.entry_for(page.into_address()));
        if new != old {
            // First, or one CPU could write to the new page while another still reads the old.
            TLB.changed(self.root, at, old, new);
            leaf.set(at, new);
        }
        if old == 0 {
            self.resident += 1;
        } else if old & RECYCLED != 0 {
            self.resident += 1;
            recycle::forget(old);
        } else {
            self.split(&(at..at + PAGE_SIZE));
            self.in_ram -= usize::from(!view(old).is_image());
            drop(Page::from_address(old & ADDRESS));
        }
        Ok(())
    }

    /// The page that holds address `at`.
    pub fn get(&self, at: usize) -> Option<(Page, Access)> {
        self.entry(at).map(|entry| (Page::clone(&view(entry)), Access::of(entry)))
    }

    /// What is allowed at `at`, if a page is mapped there.
    #[inline]
    pub fn access(&self, at: usize) -> Option<Access> {
        self.entry(at).map(Access::of)
    }

    /// Whether the page at `at` is RAM that only this mapping holds.
    pub fn is_exclusive(&self, at: usize) -> bool {
        self.entry(at).is_some_and(|entry| view(entry).is_exclusive())
    }

    /// Removes the pages in `range`. The time goes by the tables there, not by its length.
    pub fn unmap(&mut self, range: Range<usize>) {
        self.release(range, |_| true);
        self.prune_if_due();
    }

    /// Removes those of them that `is_unwanted`, which may go by their content.
    pub fn unmap_where(&mut self, range: Range<usize>, is_unwanted: impl Fn(&Page) -> bool) {
        self.freeze();
        self.release(range, is_unwanted);
        self.prune_if_due();
    }

    /// Stops the programs that other CPUs run in this space, until this CPU lets go of the kernel.
    pub fn freeze(&self) {
        crate::cpus::recall_from(self.root.address);
    }

    /// Gives each page in `range` the access that `change` returns for its address, the page and
    /// its present access.
    pub fn update(
        &mut self,
        range: Range<usize>,
        mut change: impl FnMut(usize, &Page, Access) -> Access,
    ) {
        let (range, root, has_changed) = (pages_of(range), self.root, Cell::new(false));
        let mut change = |at, old| {
            let new = change(at, &view(old), Access::of(old)).entry_for(old & ADDRESS);
            TLB.changed(root, at, old, new);
            has_changed.update(|so_far| so_far || new != old);
            new
        };
        root.change_pages(range.clone(), &mut change);
        has_changed.set(false);
        for (start, leaf) in self.huge_in(&range) {
            leaf.change_pages(
                range.start.max(start)..range.end.min(start + BLOCK_SIZE),
                &mut change,
            );
        }
        if has_changed.get() {
            self.split(&range);
        }
    }

    /// Maps the [`mirror`]'s copies in place of the image's own pages, outside huge ones.
    pub fn adopt_mirror(&mut self) {
        self.root.change_pages(0..USER_END, &mut |at, old| {
            let address = old & ADDRESS;
            let best = if address < RAM { mirror::best_address(address) } else { address };
            TLB.changed(self.root, at, old, old & !ADDRESS | best);
            old & !ADDRESS | best
        });
    }

    /// How many pages are mapped.
    pub fn resident(&self) -> usize {
        self.resident
    }

    /// How many of those are not the image's.
    pub fn in_ram(&self) -> usize {
        self.in_ram
    }

    /// Copies bytes out, up to the first page that the program could not read; returns how many.
    #[inline]
    pub fn read(&self, at: usize, into: &mut [u8]) -> usize {
        self.transfer(at, into.len(), PRESENT, |address, part| {
            Physical.read(address, &mut into[part]);
        })
    }

    /// Copies bytes in, up to the first page that the program could not write; returns how many.
    #[inline]
    pub fn write(&self, at: usize, from: &[u8]) -> usize {
        self.transfer(at, from.len(), WRITABLE, |address, part| {
            Physical.write(address, &from[part]);
        })
    }

    /// The same for these bytes of a slot of the [window](crate::window).
    pub fn write_from_window(&self, at: usize, slot: Slot, bytes: Range<usize>) -> usize {
        let mut from = window::locate(slot, bytes.start, bytes.len());
        let mut copy = |to: Range<u64>| {
            Physical.copy(from, to.start, (to.end - to.start) as usize);
            from += to.end - to.start;
        };
        // Frames that adjoin take one copy, which is quicker than one for each.
        let mut run = RAM..RAM;
        let count = self.transfer(at, bytes.len(), WRITABLE, |address, part| {
            if address != run.end {
                copy(core::mem::replace(&mut run, address..address));
            }
            run.end += part.len() as u64;
        });
        copy(run);
        count
    }

    pub(crate) fn root(&self) -> Table {
        self.root
    }

    #[inline]
    fn transfer(
        &self,
        at: usize,
        len: usize,
        needed: u64,
        mut copy: impl FnMut(u64, Range<usize>),
    ) -> usize {
        let mut done = 0;
        while done < len {
            let Some(entry) = self.entry(at + done).filter(|entry| entry & needed != 0) else {
                break;
            };
            let offset = (at + done) % PAGE_SIZE;
            let end = len.min(done + PAGE_SIZE - offset);
            copy((entry & ADDRESS) + offset as u64, done..end);
            done = end;
        }
        done
    }

    #[inline]
    fn entry(&self, at: usize) -> Option<u64> {
        if at >= USER_END {
            return None;
        }
        Some(self.leaf(at)?.get(at)).filter(|&entry| entry != 0 && entry & RECYCLED == 0)
    }

    #[inline]
    fn leaf(&self, at: usize) -> Option<Table> {
        let block = at / BLOCK_SIZE;
        if let Some((last, leaf)) = self.last_leaf.get()
            && last == block
        {
            return Some(Table { level: 0, ..leaf });
        }
        let hidden = || self.huge.get(&(block * BLOCK_SIZE)).copied();
        let leaf = self.directory(at)?.child(at).or_else(hidden)?;
        self.last_leaf.set(Some((block, leaf)));
        Some(leaf)
    }

    #[inline]
    fn directory(&self, at: usize) -> Option<Table> {
        Table { level: ROOT_LEVEL, ..self.root }.child(at)?.child(at)
    }

    fn release(&mut self, range: Range<usize>, is_unwanted: impl Fn(&Page) -> bool) {
        let range = pages_of(range);
        self.split(&range);
        self.root.change_pages(range, &mut |at, old| {
            if !is_unwanted(&view(old)) {
                return old;
            }
            TLB.changed(self.root, at, old, 0);
            self.in_ram -= usize::from(!view(old).is_image());
            drop(Page::from_address(old & ADDRESS));
            self.resident -= 1;
            0
        });
    }

    fn prune_if_due(&mut self) {
        if self.tables >= self.prune_at {
            self.prune();
        }
    }

    fn prune(&mut self) {
        TLB.unlinking(self.root);
        self.last_leaf.set(None);
        self.tables = self.root.prune(0..USER_END).unwrap_or(0);
        self.prune_at = 2 * (self.tables + MAX_KEPT_TABLES);
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        if self.root.address == Table::kernel_root().address {
            return;
        }
        self.sweep(0..USER_END);
        self.release(0..USER_END, |_| true);
        if self.tables > MAX_KEPT_TABLES
            || !EMPTY_SPACES.borrow_mut().push((self.root, self.tables))
        {
            self.prune();
            self.root.free();
        }
    }
}
