//! The way into user code and back: the Rust half of `entry.s`.

#![allow(unsafe_code, reason = "this is where the frame meets the hardware")]

mod copy;
mod descriptors;

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use abi::control;
use abi::layout::{ATTENTION_VECTOR, DIRECT_MAP, GDT, selector};

pub(crate) use self::copy::Entry;
use self::descriptors::{Descriptors, Stack};
use super::{Registers, Saved};
use crate::cpu::{Exception, Stop};
use crate::machine::{crash, stacks};

const BREAKPOINT: u8 = 3;
const PAGE_FAULT: u8 = 14;
/// Not vectors: what `frame_enter` returns for the two ways to make a system call.
const SYSCALL: u8 = 255;
const JUMP: u8 = 254;
/// The flags that change how the kernel's code would run: trap, direction, nested task and
/// alignment check.
const MODE_FLAGS: u32 = 0x4_4500;
/// The distance between the stubs of consecutive exceptions.
const STUB_SIZE: u64 = 16;

/// What the CPU and the stubs leave behind at an exception. The exception stack ends with it.
#[repr(C)]
#[derive(Clone, Copy)]
struct Trap {
    vector: u64,
    address: u64,
    error: u64,
    rip: u64,
    cs: u64,
    rflags: u64,
    rsp: u64,
    ss: u64,
}

global_asm!(
    include_str!("entry.s"),
    attention = const DIRECT_MAP + control!(attention),
    code = const selector::CODE,
    data = const selector::DATA,
    interrupt = const ATTENTION_VECTOR,
    syscall = const SYSCALL,
    jump = const JUMP,
    mode_flags = const MODE_FLAGS,
    stub_size = const STUB_SIZE,
    saved_rax = const offset_of!(Registers, rax),
    saved_rsp = const offset_of!(Registers, rsp),
    saved_rip = const offset_of!(Registers, rip),
    saved_rflags = const offset_of!(Registers, rflags),
    saved_xmm = const offset_of!(Saved, xmm),
    trap_size = const size_of::<Trap>(),
    trap_vector = const offset_of!(Trap, vector),
    trap_address = const offset_of!(Trap, address),
    trap_rip = const offset_of!(Trap, rip),
    trap_cs = const offset_of!(Trap, cs),
    trap_rflags = const offset_of!(Trap, rflags),
    trap_rsp = const offset_of!(Trap, rsp),
    kernel_fault = sym kernel_fault,
);

unsafe extern "C" {
    static mut frame_trap: Trap;
    static frame_interrupt_stack: u8;
    static frame_exception_stubs: u8;
    static frame_breakpoint: u8;
    static frame_page_fault: u8;
    static frame_interrupt: u8;
    static frame_jump_entry: u8;
    static frame_shared_jump_entry: u8;
    fn frame_enter(saved: *mut Saved) -> u8;
}

/// Readies the CPU, at boot.
pub fn init() {
    // Asking the CPU can be an exit to the host, so the answers go into the snapshot.
    let _ = (super::basic_features(), super::vector_state_size());
    install_descriptors(Descriptors::at(DIRECT_MAP + GDT), 0);
}

/// Fills in the tables of a CPU whose entry code is `shift` bytes from the first one's.
fn install_descriptors(tables: Descriptors, shift: u64) {
    let own = |symbol: *const u8| (symbol as u64).wrapping_add(shift);
    let trap_end = (&raw const frame_trap).wrapping_add(1);
    tables.install_segments(own(trap_end.cast()), own(&raw const frame_interrupt_stack));
    for vector in 0..ATTENTION_VECTOR {
        let stub = own(&raw const frame_exception_stubs) + STUB_SIZE * u64::from(vector);
        tables.install_gate(vector, stub, Stack::Exception, 0);
    }
    tables.install_gate(BREAKPOINT, own(&raw const frame_breakpoint), Stack::Exception, 3);
    tables.install_gate(PAGE_FAULT, own(&raw const frame_page_fault), Stack::Exception, 0);
    // It comes last: the host interrupts a guest as soon as it sees this gate.
    tables.install_gate(ATTENTION_VECTOR, own(&raw const frame_interrupt), Stack::Interrupt, 0);
}

pub(crate) fn jump_entry() -> u64 {
    match crate::cpus::are_several() {
        true => &raw const frame_shared_jump_entry as u64,
        false => &raw const frame_jump_entry as u64,
    }
}

/// Switches to the page tables at `root`, which map the kernel, and flushes all translations.
pub fn load_root(root: u64) {
    // SAFETY: in the kernel a breakpoint is this request, and the stub changes no register.
    unsafe { asm!("int3", in("rax") root) }
}

/// Runs user code. Its instruction pointer and flags must have been checked.
#[inline]
pub(crate) fn enter(saved: &mut Saved) -> Stop {
    // SAFETY: to its caller this is a C function that writes only to `saved`. A program could
    // overwrite the kernel, as they share a ring; it would harm only its own sandbox.
    stop_of(unsafe { frame_enter(saved) }, &raw const frame_trap)
}

#[inline(always)]
fn stop_of(vector: u8, trap: *const Trap) -> Stop {
    Stop::Exception(match vector {
        SYSCALL => return Stop::Syscall,
        JUMP => return Stop::Jumped,
        ATTENTION_VECTOR => return Stop::Interrupted,
        PAGE_FAULT => {
            let Trap { address, error, .. } = last_trap(trap);
            let (write, execute) = (error & 2 != 0, error & 16 != 0);
            return Stop::PageFault { address: address as usize, write, execute };
        }
        0 => Exception::Divide,
        1 => Exception::Debug,
        BREAKPOINT => Exception::Breakpoint,
        6 => Exception::InvalidInstruction,
        16 | 19 => Exception::FloatingPoint,
        17 => Exception::Alignment,
        _ => Exception::Protection,
    })
}

fn last_trap(trap: *const Trap) -> Trap {
    // SAFETY: it is this CPU's record, to which only its next exception writes.
    unsafe { trap.read_volatile() }
}

/// Runs on a stack of its own, since the kernel's may be what ran out.
extern "C" fn kernel_fault(frame_pointer: u64, trap: *const Trap) -> ! {
    let Trap { vector, address, error, rip, .. } = last_trap(trap);
    let reason = match vector as u8 {
        PAGE_FAULT if stacks::is_overflow(address) => format_args!("its stack overflowed"),
        PAGE_FAULT => format_args!("page fault at {address:#x}, code {error:#x}"),
        _ => format_args!("exception {vector}"),
    };
    crash::report(reason, Some(rip), frame_pointer)
}
