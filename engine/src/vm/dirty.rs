//! KVM's log of the pages that the vCPU has written.
//!
//! Reading the log leaves its pages in it, and writable, until it is cleared.

#![allow(unsafe_code, reason = "kvm-ioctls cannot clear the log")]

use std::io;
use std::os::fd::AsRawFd;

use abi::layout::PAGE;
use kvm_bindings::{
    KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2, KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE, KVMIO,
    kvm_clear_dirty_log, kvm_enable_cap,
};
use kvm_ioctls::VmFd;

use crate::{Error, Result};

const KVM_CLEAR_DIRTY_LOG: libc::Ioctl = libc::_IOWR::<kvm_clear_dirty_log>(KVMIO, 0xc0);

/// A memory slot that holds a part of RAM.
#[derive(Clone, Copy)]
pub struct RamSlot {
    pub number: u32,
    pub offset: u64,
    pub len: u64,
}

/// For each slot, a bit for each page.
pub struct DirtyLog(Vec<(RamSlot, Vec<u64>)>);

impl DirtyLog {
    /// Must come before any slot logs its writes.
    pub fn enable(vm: &VmFd) -> Result<()> {
        let args = [KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE.into(), 0, 0, 0];
        let cap =
            kvm_enable_cap { cap: KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2, args, ..Default::default() };
        vm.enable_cap(&cap).map_err(Error::system("log the guest's writes"))
    }

    pub fn read(vm: &VmFd, slots: &[RamSlot]) -> Result<Self> {
        let read = |&slot: &RamSlot| Ok((slot, vm.get_dirty_log(slot.number, slot.len as usize)?));
        let log: Result<_, kvm_ioctls::Error> = slots.iter().map(read).collect();
        log.map(Self).map_err(Error::system("read the log of the guest's writes"))
    }

    /// The offset in RAM of each page.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|(slot, bits)| set_bits(bits).map(|page| slot.offset + page * PAGE))
    }

    /// Takes these pages out of KVM's log, which then notices the next write to each.
    pub fn clear(&self, vm: &VmFd) -> Result<()> {
        for (slot, bits) in &self.0 {
            let num_pages = (slot.len / PAGE) as u32;
            let mut request =
                kvm_clear_dirty_log { slot: slot.number, num_pages, ..Default::default() };
            request.__bindgen_anon_1.dirty_bitmap = bits.as_ptr().cast_mut().cast();
            // SAFETY: the bitmap has a bit for each page of the slot, and KVM only reads it.
            if unsafe { libc::ioctl(vm.as_raw_fd(), KVM_CLEAR_DIRTY_LOG, &request) } < 0 {
                let failed = Error::system("clear the log of the guest's writes");
                return Err(failed(io::Error::last_os_error()));
            }
        }
        Ok(())
    }
}

/// The numbers of the bits that are set.
pub fn set_bits(words: &[u64]) -> impl Iterator<Item = u64> {
    (0..).step_by(64).zip(words).filter(|(_, word)| **word != 0).flat_map(|(first, &word)| {
        let without_lowest = |&word: &u64| Some(word & (word - 1)).filter(|&rest| rest != 0);
        std::iter::successors(Some(word), without_lowest)
            .map(move |rest| first + u64::from(rest.trailing_zeros()))
    })
}
