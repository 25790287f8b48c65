//! The one way to guest RAM.
//!
//! No reference points into it: values are copied out once, and the copy is validated. Addresses
//! come from the fixed layout, never from the guest.

#![allow(unsafe_code, reason = "guest RAM is a raw mapping")]

use std::sync::atomic::Ordering;

use abi::layout::{BLOCK, RAM};
use abi::ring::Shared;
use memmap2::{Advice, MmapOptions, MmapRaw};
use thawbox_snapshotter::Memory;
use vm_memory::{Bytes, VolatileSlice};

use crate::{Error, Result};

/// All the RAM that a guest may come to have: a snapshot's, if any, and then zeros.
pub struct Ram {
    restored: Option<Memory>,
    /// Only address space until it is touched. It has a block to spare, for alignment.
    zeros: MmapRaw,
    limit: u64,
}

impl Ram {
    /// `limit` is whole blocks, and no less than what was restored.
    pub fn new(restored: Option<Memory>, limit: u64) -> Result<Self> {
        let len = (limit + BLOCK) as usize - restored.as_ref().map_or(0, Memory::len);
        let zeros = MmapOptions::new().len(len).no_reserve_swap().map_anon();
        let zeros = MmapRaw::from(zeros.map_err(Error::system("reserve the guest's memory"))?);
        zeros.advise(Advice::DontFork).map_err(Error::system("reserve the guest's memory"))?;
        // A host without huge pages refuses this, and is only slower.
        let _ = zeros.advise(Advice::HugePage);
        Ok(Self { restored, zeros, limit })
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
            None => {
                let start = self.zeros.as_mut_ptr();
                let start = start.map_addr(|address| address.next_multiple_of(BLOCK as usize));
                start.wrapping_add((offset - self.restored_len()) as usize)
            }
        }
    }

    /// Fails once a page of the snapshot could not be read. Such pages read as zeros here.
    pub fn check(&self) -> Result<()> {
        self.restored().and_then(Memory::failure).map_or(Ok(()), |error| Err(error.clone().into()))
    }

    /// A copy of the first `len` bytes, which are whole blocks.
    pub fn copy(&self, len: u64) -> Vec<u8> {
        let mut copy = vec![0; len as usize];
        for (index, block) in (0..).zip(copy.chunks_mut(BLOCK as usize)) {
            self.read(RAM + index * BLOCK, block);
        }
        copy
    }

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

impl Shared for Ram {
    fn read(&self, address: u64, into: &mut [u8]) {
        match self.slice(address, into.len()) {
            Some(slice) => _ = slice.copy_to(into),
            None => into.fill(0),
        }
    }

    fn write(&self, address: u64, from: &[u8]) {
        if let Some(slice) = self.slice(address, from.len()) {
            slice.copy_from(from);
        }
    }

    fn load(&self, address: u64) -> u64 {
        let word = self.slice(address, 8).map(|slice| slice.load(0, Ordering::Acquire));
        word.map_or(0, |word| word.expect("words of the layout are aligned"))
    }

    fn store(&self, address: u64, value: u64) {
        if let Some(slice) = self.slice(address, 8) {
            slice.store(value, 0, Ordering::Release).expect("words of the layout are aligned");
        }
    }
}
