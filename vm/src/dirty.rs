//! KVM's log of the pages that the vCPU has written.
//!
//! Reading the log leaves its pages in it, and writable, until it is cleared. All the pages of a
//! slot that KVM does not log count as written.

use std::num::NonZeroU64;

use abi::layout::PAGE;
use kvm_bindings::{
    KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2, KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE, kvm_enable_cap,
};
use kvm_ioctls::VmFd;

use crate::{Error, Result, kvm};

/// A memory slot that holds a part of RAM.
#[derive(Clone, Copy)]
pub struct RamSlot {
    pub number: u32,
    pub offset: u64,
    pub len: u64,
    pub is_logged: bool,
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
        let read = |&slot: &RamSlot| match slot.is_logged {
            true => Ok((slot, vm.get_dirty_log(slot.number, slot.len as usize)?)),
            false => Ok((slot, vec![!0; (slot.len / PAGE / 64) as usize])),
        };
        let log: Result<_, kvm_ioctls::Error> = slots.iter().map(read).collect();
        log.map(Self).map_err(Error::system("read the log of the guest's writes"))
    }

    /// Adds its pages to `pages`.
    pub fn add_to(&self, pages: &mut PageSet) {
        for (slot, bits) in &self.0 {
            let first = (slot.offset / PAGE / 64) as usize;
            pages.0.resize(pages.0.len().max(first + bits.len()), 0);
            pages.0[first..].iter_mut().zip(bits).for_each(|(word, own)| *word |= own);
        }
    }

    /// The same log without `pages`.
    pub fn without(mut self, pages: &PageSet) -> Self {
        for (slot, bits) in &mut self.0 {
            let theirs = pages.0.iter().skip((slot.offset / PAGE / 64) as usize);
            bits.iter_mut().zip(theirs).for_each(|(word, theirs)| *word &= !theirs);
        }
        self
    }

    /// Takes these pages out of KVM's log, which then notices the next write to each.
    pub fn clear(&self, vm: &VmFd) -> Result<()> {
        let mut logged = self.0.iter().filter(|(slot, _)| slot.is_logged);
        let cleared =
            logged.try_for_each(|(slot, bits)| kvm::clear_dirty_log(vm, slot.number, bits));
        cleared.map_err(Error::system("clear the log of the guest's writes"))
    }
}

/// Pages of RAM, each named by its offset.
#[derive(Clone, Default)]
pub struct PageSet(Vec<u64>);

impl PageSet {
    pub fn insert(&mut self, offset: u64) {
        let page = (offset / PAGE) as usize;
        if self.0.len() <= page / 64 {
            self.0.resize(page / 64 + 1, 0);
        }
        self.0[page / 64] |= 1 << (page % 64);
    }

    pub fn remove(&mut self, offset: u64) {
        let page = (offset / PAGE) as usize;
        self.0.get_mut(page / 64).into_iter().for_each(|word| *word &= !(1 << (page % 64)));
    }

    pub fn contains(&self, offset: u64) -> bool {
        let page = (offset / PAGE) as usize;
        self.0.get(page / 64).is_some_and(|word| word >> (page % 64) & 1 != 0)
    }

    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        set_bits(&self.0).map(|page| page * PAGE)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// The numbers of the bits that are set.
pub fn set_bits(words: &[u64]) -> impl Iterator<Item = u64> {
    let used = (0..).zip(words).filter(|(_, word)| **word != 0);
    used.flat_map(|(index, &word)| ones(word).map(move |bit| 64 * index + bit))
}

/// The same for one word.
#[inline(always)]
pub fn ones(mut word: u64) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let lowest = NonZeroU64::new(word)?.trailing_zeros();
        word &= word - 1;
        Some(lowest.into())
    })
}
