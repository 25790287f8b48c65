//! What compiled code cannot say for itself, and the string functions that it calls.

#![allow(unsafe_code, reason = "these instructions have no safe form")]

use core::arch::x86_64::{_mm_lfence, _rdtsc};
use core::arch::{asm, global_asm, naked_asm};

use abi::doorbell::Call;
use abi::layout::DIRECT_MAP;
use abi::ring::Shared;

use crate::physical::Physical;

global_asm!(include_str!("strings.s"));

/// Exits to the host with `value`.
///
/// # Safety
/// `address` must lie in the doorbell's page.
#[inline]
pub unsafe fn write_doorbell(address: *mut u8, value: u64) {
    // SAFETY: the write reaches no memory. The host may change the shared pages meanwhile, which
    // the compiler allows for around any assembly.
    unsafe { asm!("mov [{}], {}", in(reg) address, in(reg) value) }
}

/// The address of code that reads a byte at each address of a list, up to a zero, and then exits to
/// the host. It needs no stack.
pub fn prefault_entry() -> u64 {
    #[unsafe(naked)]
    unsafe extern "C" fn read_each(list: *const usize) -> ! {
        naked_asm!(
            "2:  mov rcx, [rdi]",
            "    jrcxz 3f",
            "    mov al, [rcx]",
            "    add rdi, 8",
            "    jmp 2b",
            "3:  mov rax, {doorbell}",
            "    mov [rax], rcx",
            "    ud2",
            doorbell = const DIRECT_MAP + Call::Park.address(),
        )
    }

    read_each as *const () as u64
}

/// The time-stamp counter.
#[inline]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has both instructions, and ring 3 is allowed them.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

/// Where the chain of stack frames starts, for the function that calls this.
#[inline(always)]
pub fn frame_pointer() -> u64 {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rbp", out(reg) pointer) };
    pointer
}

/// The caller's frame pointer and the return address, from the stack frame this far into the direct map.
pub fn caller_frame(frame: u64) -> (u64, u64) {
    (Physical.load(frame), Physical.load(frame + 8))
}
