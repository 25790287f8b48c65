//! A further CPU's own copy of the entry code, with its data, descriptor tables and stack.
//!
//! A program's registers must be saved before any is free, so the code has to find its data by its own
//! address. Traps reach the right copy through the CPU's tables, and jumps through its GS base.

use core::ptr;

use abi::control::Launch;
use abi::layout::PAGE;

use super::descriptors::Descriptors;
use super::{
    Saved, frame_enter, frame_interrupt_stack, frame_jump_entry, frame_trap, install_descriptors,
    stop_of,
};
use crate::cpu::{Exception, Stop};
use crate::machine::stacks;

const STACK: usize = stacks::STACK as usize;
/// The code has one page, and the data the start of the next. The tables are at the end of that.
const COPY: usize = 2 * PAGE as usize;

unsafe extern "C" {
    static frame_syscall_entry: u8;
    static frame_entry_state: u8;
    static frame_slow_call: u8;
    static frame_attention: u8;
}

/// A CPU's entry code, by its distance from the first one's.
#[derive(Clone, Copy)]
pub struct Entry(u64);

impl Entry {
    pub const FIRST: Self = Self(0);

    /// Makes the copy for CPU `number`, which is never freed. While the word at the address
    /// `attention` is set, it runs no user code.
    pub fn new(number: u32, attention: u64) -> Option<Self> {
        let (start, end) = (&raw const frame_syscall_entry, &raw const frame_entry_state);
        let len = end.addr() - start.addr();
        assert!(len < COPY - PAGE as usize / 2, "the entry code has outgrown its page");
        let top = stacks::map(number, COPY as u64)?;
        let copy = ptr::with_exposed_provenance_mut::<u8>(top as usize);
        let entry = Self(top.wrapping_sub(start as u64));
        // SAFETY: all of this lies in the new memory. The first word after the interrupts' stack is
        // where traps go on, and the CPU's number comes just before the jumps' entry.
        unsafe {
            // No snapshot wipes the stack's top, and the frames may have held anything.
            copy.sub(PAGE as usize).write_bytes(0, PAGE as usize + COPY);
            copy.copy_from_nonoverlapping(start, len);
            let reflection = entry.own::<u64>(&raw const frame_interrupt_stack);
            reflection.write(reflection.read().wrapping_add(entry.0));
            entry.own::<u64>(&raw const frame_attention).write(attention);
            entry.own::<u32>(&raw const frame_jump_entry).sub(1).write_unaligned(number);
        }
        install_descriptors(Descriptors::at(entry.descriptors()), entry.0);
        Some(entry)
    }

    /// How the host is to start its CPU in `main`.
    pub fn launch(self, main: extern "C" fn(u64) -> !) -> Launch {
        let syscall_entry = self.own::<u8>(&raw const frame_syscall_entry) as u64;
        let (entry, descriptors) = (main as usize as u64, self.descriptors());
        Launch { entry, stack: syscall_entry, syscall_entry, descriptors }
    }

    /// The GS base of a program on its CPU.
    pub fn jump_target(self) -> u64 {
        self.own::<u8>(&raw const frame_jump_entry) as u64
    }

    /// As [`enter`](super::enter), on its CPU. It uses nothing of the kernel's but `saved`.
    pub fn enter(self, saved: &mut Saved) -> Stop {
        type Enter = unsafe extern "C" fn(*mut Saved) -> u8;
        let code = self.own::<u8>(frame_enter as *const u8);
        // SAFETY: this is a copy of that function, with its own data.
        let vector = unsafe { core::mem::transmute::<*mut u8, Enter>(code)(saved) };
        let registers = &mut saved.registers;
        match stop_of(vector, self.own((&raw const frame_trap).cast())) {
            Stop::Exception(Exception::InvalidInstruction)
                if registers.rip == &raw const frame_slow_call as u64 =>
            {
                (registers.rip, registers.r11) = (registers.rcx, registers.rflags);
                Stop::Jumped
            }
            stop => stop,
        }
    }

    /// Clears a further CPU's stack up to `floor`, below which that CPU must be using none of it.
    pub fn wipe_stack_below(self, floor: usize) {
        let stack = self.own::<u8>(&raw const frame_syscall_entry).wrapping_sub(STACK);
        // SAFETY: these bytes lie in the stack that came with this copy, and no frame is there.
        unsafe { stack.write_bytes(0, floor.saturating_sub(stack.addr()).min(STACK)) }
    }

    fn descriptors(self) -> u64 {
        self.own::<u8>(&raw const frame_syscall_entry) as u64 + (COPY - Descriptors::SIZE) as u64
    }

    /// This copy's counterpart of a symbol.
    fn own<T>(self, symbol: *const u8) -> *mut T {
        ptr::with_exposed_provenance_mut(symbol.addr().wrapping_add(self.0 as usize))
    }
}
