//! The kernel's heap.
//!
//! It starts with what the kernel's data leaves of its block, and goes on in a range of virtual
//! addresses. That grows by whole blocks while there are any, and else by scattered frames, and
//! gives memory back when its end falls free.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::sync::atomic::Ordering;

use abi::layout::{BLOCK, DIRECT_MAP, MAX_RAM, PAGE, RAM, entry};
use talc::TalcCell;
use talc::base::Talc;
use talc::base::binning::Binning;
use talc::source::Source;

use crate::memory::frames::{FRAMES, Pool, Priority};
use crate::memory::{OutOfMemory, WIPES_FREED};
use crate::space::table::Table;
use crate::space::tlb::TLB;

/// The virtual range. It shares the direct map's top-level entry, so every space has it.
const START: u64 = DIRECT_MAP + RAM + 2 * (1 << 30) + MAX_RAM;
const END: u64 = super::stacks::START;

/// The least that the heap grows by.
const STEP: u64 = 16 * PAGE;

unsafe extern "C" {
    static mut data_end: u8;
}

crate::global! {
    static TALC: TalcCell<Range> = first_heap();
}

fn first_heap() -> TalcCell<Range> {
    let talc = TalcCell::new(Range { mapped: START, claimed: START });
    let start = &raw mut data_end;
    // SAFETY: the kernel's code starts at the next block, so nothing else uses these bytes. If
    // they are too few to claim, the virtual range serves alone.
    unsafe { talc.claim(start, start.addr().next_multiple_of(BLOCK as usize) - start.addr()) };
    talc
}

/// Has new objects go to `len` bytes at `address` in RAM, which become the heap's for good.
///
/// The heap prefers small gaps, and those are all over it. So this uses them up.
pub(crate) fn renew_heap(address: u64, len: usize) {
    let (start, least) = (pointer(DIRECT_MAP + address), Layout::new::<usize>());
    // SAFETY: the caller gives the bytes up. What is allocated here is never used.
    unsafe {
        let Some(end) = TALC.claim(start, len) else { return };
        let is_gap = |at: &*mut u8| !at.is_null() && !(start..end.as_ptr()).contains(at);
        core::iter::repeat_with(|| TALC.alloc(least)).take_while(is_gap).for_each(drop);
    }
}

fn pointer(address: u64) -> *mut u8 {
    core::ptr::with_exposed_provenance_mut(address as usize)
}

/// How far the virtual range has memory, and how much of that the allocator has been given.
#[derive(Debug)]
struct Range {
    mapped: u64,
    claimed: u64,
}

impl Range {
    fn table(at: u64, level: u32) -> Result<Table, OutOfMemory> {
        Table::kernel_root().descend(at as usize, level, Priority::Heap, &mut 0)
    }

    fn grow_to(&mut self, end: u64) -> Result<(), OutOfMemory> {
        while self.mapped < end {
            let at = self.mapped;
            let directory = Self::table(at, 1)?;
            if directory.get(at as usize) == 0
                && let Some(block) = FRAMES.allocate_block()
            {
                directory.set(at as usize, block | entry::BLOCK);
                self.mapped += BLOCK;
            } else {
                let leaf = Self::table(at, 0)?;
                let frame = FRAMES.allocate(Pool::Data, Priority::Heap)?.address;
                leaf.set(at as usize, frame | entry::TABLE | entry::DIRTY);
                self.mapped += PAGE;
            }
        }
        Ok(())
    }

    /// Frees what it can above `end`. Only whole blocks come off where blocks were mapped.
    fn shrink_to(&mut self, end: u64) {
        let mapped = self.mapped;
        while self.mapped > end {
            let at = (self.mapped - PAGE) as usize;
            let directory = Self::table(at as u64, 1).expect("what is mapped has its tables");
            let slot = directory.get(at);
            if slot & entry::HUGE == 0 {
                let leaf = directory.child(at).expect("what is mapped has its tables");
                FRAMES.free(leaf.get(at) & entry::ADDRESS);
                leaf.set(at, 0);
                self.mapped -= PAGE;
            } else if self.mapped - BLOCK >= end {
                directory.set(at, 0);
                FRAMES.free_block(slot & entry::ADDRESS);
                self.mapped -= BLOCK;
            } else {
                break;
            }
        }
        if self.mapped != mapped {
            TLB.flush();
        }
    }
}

// SAFETY: neither the frame allocator nor the page tables use the heap.
unsafe impl Source for Range {
    const TRACK_HEAP_END: bool = true;

    fn acquire<B: Binning>(talc: &mut Talc<Self, B>, layout: Layout) -> Result<(), ()> {
        let claimed = talc.source.claimed;
        let wanted = (layout.size() as u64).saturating_add(layout.align() as u64 + PAGE);
        let usage = FRAMES.usage();
        if wanted > usage.limit.saturating_sub(usage.used).min(END - STEP - claimed) {
            return Err(());
        }
        if talc.source.grow_to((claimed + wanted).next_multiple_of(STEP)).is_err() {
            talc.source.shrink_to(claimed);
            return Err(());
        }
        let mapped = talc.source.mapped;
        // SAFETY: the range up to `mapped` has memory that is the heap's alone, and `claimed` is
        // where the allocator's part of it ends.
        let end = unsafe {
            match NonNull::new(pointer(claimed)).filter(|_| claimed != START) {
                Some(end) => talc.extend(end, pointer(mapped)),
                None => talc.claim(pointer(START), (mapped - START) as usize).ok_or(())?,
            }
        };
        talc.source.claimed = end.addr().get() as u64;
        Ok(())
    }

    #[inline]
    unsafe fn resize(&mut self, free_from: *mut u8, end: *mut u8, _: bool) -> *mut u8 {
        // Some slack stays, so that a buffer which comes and goes does not flush every time.
        let slack = if FRAMES.can_spare(2 * BLOCK) { 2 * BLOCK } else { STEP };
        let keep = (free_from.addr() as u64 + slack).next_multiple_of(STEP);
        if end.addr() as u64 != self.claimed || keep >= self.claimed {
            return end;
        }
        self.shrink_to(keep);
        self.claimed = self.mapped;
        pointer(self.claimed)
    }
}

/// The global allocator.
pub struct Heap;

// SAFETY: each call goes to an allocator that keeps the contract.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { TALC.alloc(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if WIPES_FREED.load(Ordering::Relaxed) {
            // SAFETY: the caller gives these bytes up.
            unsafe { pointer.write_bytes(0, layout.size()) };
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { TALC.dealloc(pointer, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match WIPES_FREED.load(Ordering::Relaxed) {
                true => self.move_and_wipe(pointer, layout, size),
                false => TALC.realloc(pointer, layout, size),
            }
        }
    }
}

impl Heap {
    /// # Safety
    /// As for `realloc`.
    #[cold]
    unsafe fn move_and_wipe(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a valid size, and that `old` has `layout`.
        unsafe {
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, size.min(layout.size()));
                self.dealloc(old, layout);
            }
            new
        }
    }
}
