//! The FS and GS bases, which programs use for thread-local storage.
//!
//! While several CPUs run, a GS base that the program has left at 0 is its CPU's entry for jumps.

#![allow(unsafe_code, reason = "these instructions have no safe form")]

use core::arch::asm;

pub fn bases() -> [u64; 2] {
    let (fs, gs): (u64, u64);
    // SAFETY: the host refuses a CPU without these instructions, and enables them.
    unsafe { asm!("rdfsbase {}", "rdgsbase {}", out(reg) fs, out(reg) gs) };
    [fs, if gs.cast_signed() < 0 { 0 } else { gs }]
}

/// Both must be canonical addresses.
pub fn set_bases([fs, gs]: [u64; 2]) {
    let is_free = gs.cast_signed() <= 0 && crate::cpus::are_several();
    let gs = if is_free { crate::cpus::entry().jump_target() } else { gs };
    // SAFETY: the kernel has no thread-local storage, so it uses neither segment.
    unsafe { asm!("wrfsbase {}", "wrgsbase {}", in(reg) fs, in(reg) gs) }
}
