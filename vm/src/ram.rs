//! The one way to guest RAM.
//!
//! No reference points into it: values are copied out once, and the copy is validated. Addresses
//! come from the fixed layout, or are checked against the size of RAM.
#![allow(unsafe_code, reason = "guest RAM is a raw mapping")]

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr};

use abi::layout::{PAGE, RAM};
use abi::ring::Shared;
use rustix::mm;
use thawbox_snapshotter::Memory;
use thawbox_sys::memory::{Advice, Reservation};
use vm_memory::{VolatileMemory, VolatileSlice};

use crate::dirty::{PageSet, ones};
use crate::{Error, Result, arch};

/// A cache line.
pub type Line = [u64; 8];

/// The lines in a page.
pub const LINES: usize = PAGE as usize / size_of::<Line>();

/// All the RAM that a guest may come to have: a snapshot's, if any, and then zeros.
pub struct Ram {
    restored: Option<Memory>,
    zeros: Reservation,
    limit: u64,
    /// The pages that the host has written, since KVM's log has only the guest's writes.
    written: RefCell<PageSet>,
    /// Its huge pages may have been split.
    is_advised: Cell<bool>,
}

impl Ram {
    /// `limit` is whole blocks, and no less than what was restored.
    pub fn new(restored: Option<Memory>, limit: u64) -> Result<Self> {
        let len = limit as usize - restored.as_ref().map_or(0, Memory::len);
        let zeros = Reservation::writable(len)
            .and_then(|zeros| zeros.advise_all(Advice::DontFork).map(|()| zeros))
            .map_err(Error::system("reserve the guest's memory"))?;
        // A host without huge pages refuses this.
        let _ = zeros.advise_all(Advice::HugePage);
        Ok(Self { restored, zeros, limit, written: RefCell::default(), is_advised: false.into() })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn restored(&self) -> Option<&Memory> {
        self.restored.as_ref()
    }

    pub fn restored_len(&self) -> u64 {
        self.restored().map_or(0, Memory::len) as u64
    }

    /// Where the byte at this offset into RAM is on the host. The two parts are not adjacent.
    pub fn host_address(&self, offset: u64) -> *mut u8 {
        match self.restored().filter(|memory| offset < memory.len() as u64) {
            Some(memory) => memory.as_ptr().wrapping_add(offset as usize),
            None => self.zeros.as_ptr().wrapping_add((offset - self.restored_len()) as usize),
        }
    }

    /// Frees all that lies past the snapshot's memory, which is then zeros again.
    pub fn discard_growth(&mut self) -> Result<()> {
        self.zeros.discard().map_err(Error::system("free the guest's memory"))
    }

    /// The host's addresses of the bytes at these offsets: those in the snapshot's part, and the rest.
    pub fn host_ranges(&self, offsets: Range<u64>) -> [Range<usize>; 2] {
        assert!(offsets.start <= offsets.end && offsets.end <= self.limit, "outside RAM");
        let middle = self.restored_len().clamp(offsets.start, offsets.end);
        [offsets.start..middle, middle..offsets.end].map(|part| {
            let start = self.host_address(part.start).addr();
            start..start + (part.end - part.start) as usize
        })
    }

    /// Tells Linux about whole pages. Some advice changes them, which no log notices.
    pub fn advise(&self, offsets: Range<u64>, advice: mm::Advice) -> io::Result<()> {
        self.is_advised.set(true);
        for part in self.host_ranges(offsets).into_iter().filter(|part| !part.is_empty()) {
            // SAFETY: the range is within a mapping of ours, and no reference points into that.
            unsafe { mm::madvise(ptr::without_provenance_mut(part.start), part.len(), advice) }?;
        }
        Ok(())
    }

    /// Fails once a page of the snapshot could not be read. Such pages read as zeros here.
    pub fn check(&self) -> Result<()> {
        self.restored().and_then(Memory::failure).map_or(Ok(()), |error| Err(error.clone().into()))
    }

    /// The pages that the host has written.
    pub fn written(&self) -> PageSet {
        self.written.borrow().clone()
    }

    pub fn forget_written(&mut self) {
        self.written.get_mut().clear();
    }

    /// Makes the page at `offset` as a restore of `pristine` would have it, and says whether it was not.
    /// `report` gets the offset of each line that differed, and a bit for each such word in it.
    pub fn put_back(
        &self,
        offset: u64,
        pristine: &Memory,
        mut report: impl FnMut(u64, u8),
    ) -> bool {
        assert!(offset < pristine.len() as u64, "RAM that was added is freed, and not put back");
        let Some(page) = self.slice(RAM + offset, PAGE as usize) else { return false };
        let page = page.ptr_guard_mut().as_ptr().cast::<Line>();
        // SAFETY: the page is mapped and aligned, and nothing writes to a pristine restore.
        let original = unsafe { &*pristine.as_ptr().add(offset as usize).cast::<[Line; LINES]>() };
        // SAFETY: the page is mapped, and the guest is stopped.
        let (lines, words) = unsafe { arch::compare_page(page, original) };
        for index in ones(lines).map(|index| index as usize) {
            // SAFETY: the same, and the line lies within the page.
            unsafe { page.add(index).write(original[index]) };
            report(offset + (index * size_of::<Line>()) as u64, words[index]);
        }
        lines != 0
    }

    #[inline]
    fn slice_to_write(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let slice = self.slice(address, len).filter(|_| len > 0)?;
        let (offset, mut written) = (address - RAM, self.written.borrow_mut());
        let pages = offset / PAGE..(offset + len as u64).div_ceil(PAGE);
        pages.for_each(|page| written.insert(page * PAGE));
        Some(slice)
    }

    #[inline(always)]
    fn slice(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let offset = address - RAM;
        let restored = self.restored().filter(|memory| offset < memory.len() as u64);
        let end = restored.map_or(self.limit, |memory| memory.len() as u64);
        assert!(offset + len as u64 <= end, "the layout lies within one part of RAM");
        if let Some(memory) = restored {
            memory.ensure(offset as usize, len).ok()?;
        }
        // SAFETY: the range is within a mapping that lives as long as `self`, and on the host only
        // volatile accesses reach it.
        Some(unsafe { VolatileSlice::new(self.host_address(offset), len) })
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        self.restored
            .take()
            .filter(|_| !self.is_advised.get())
            .into_iter()
            .for_each(Memory::recycle);
    }
}

#[inline(always)]
fn word<'a>(slice: &'a VolatileSlice) -> &'a AtomicU64 {
    slice.get_atomic_ref(0).expect("words of the layout are aligned")
}

impl Shared for Ram {
    fn read(&self, address: u64, into: &mut [u8]) {
        match self.slice(address, into.len()) {
            Some(slice) => _ = slice.copy_to(into),
            None => into.fill(0),
        }
    }

    fn write(&self, address: u64, from: &[u8]) {
        if let Some(slice) = self.slice_to_write(address, from.len()) {
            slice.copy_from(from);
        }
    }

    fn load(&self, address: u64) -> u64 {
        self.slice(address, 8).map_or(0, |slice| word(&slice).load(Ordering::Acquire))
    }

    fn store(&self, address: u64, value: u64) {
        if let Some(slice) = self.slice_to_write(address, 8) {
            word(&slice).store(value, Ordering::Release);
        }
    }
}
