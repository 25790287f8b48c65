//! The FS and GS bases, which programs use for thread-local storage.

#![allow(unsafe_code, reason = "these instructions have no safe form")]

use core::arch::asm;

pub fn bases() -> [u64; 2] {
    let (fs, gs);
    // SAFETY: the host refuses a CPU without these instructions, and enables them.
    unsafe { asm!("rdfsbase {}", "rdgsbase {}", out(reg) fs, out(reg) gs) };
    [fs, gs]
}

/// Both must be canonical addresses.
pub fn set_bases([fs, gs]: [u64; 2]) {
    // SAFETY: the kernel has no thread-local storage, so it uses neither segment.
    unsafe { asm!("wrfsbase {}", "wrgsbase {}", in(reg) fs, in(reg) gs) }
}
