//! Guest-physical memory, reached through the direct map.
//!
//! Programs and the host write to this memory behind the compiler's back, so no reference points
//! into it: everything is copied. Callers in this crate pass only addresses of the fixed layout or
//! of frames that they hold, which is what makes the accesses sound.

#![allow(unsafe_code, reason = "physical memory is reached by raw pointers")]

use core::ptr;
use core::sync::atomic::{AtomicU64, Ordering};

use abi::ring::Shared;

use crate::machine::pointer;

/// The direct map.
pub struct Physical;

impl Physical {
    #[inline]
    pub fn zero(&self, address: u64, len: usize) {
        // SAFETY: the caller holds this memory, as the module requires.
        unsafe { ptr::write_bytes(pointer(address), 0, len) }
    }

    /// Copies between two different frames.
    #[inline]
    pub fn copy(&self, from: u64, to: u64, len: usize) {
        // SAFETY: the caller holds both frames, and different frames do not overlap.
        unsafe { ptr::copy_nonoverlapping(pointer(from), pointer(to), len) }
    }
}

impl Shared for Physical {
    #[inline]
    fn read(&self, address: u64, into: &mut [u8]) {
        // SAFETY: the caller holds this memory, and no slice points into it.
        unsafe { ptr::copy_nonoverlapping(pointer(address), into.as_mut_ptr(), into.len()) }
    }

    #[inline]
    fn write(&self, address: u64, from: &[u8]) {
        // SAFETY: the caller holds this memory, and no slice points into what is writable.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), pointer(address), from.len()) }
    }

    #[inline]
    fn load(&self, address: u64) -> u64 {
        // SAFETY: the caller holds this word, and words are aligned.
        unsafe { AtomicU64::from_ptr(pointer(address).cast()) }.load(Ordering::Acquire)
    }

    #[inline]
    fn store(&self, address: u64, value: u64) {
        // SAFETY: the caller holds this word, and words are aligned.
        unsafe { AtomicU64::from_ptr(pointer(address).cast()) }.store(value, Ordering::Release);
    }
}
