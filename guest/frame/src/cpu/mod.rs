//! Running user code, and the state of the CPU that belongs to it.

mod context;
mod identity;
mod vector;

pub use context::UserContext;
pub use identity::{capabilities, describe, leaf as cpuid};
pub(crate) use vector::Vectors;
pub use vector::{vector_features, vector_state_size};

/// A program's integer registers, in the order of Linux's `sigcontext`.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are the registers of the same names")]
pub struct Registers {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rsp: u64,
    pub rip: u64,
    pub rflags: u64,
}

/// Where user code can jump for a system call, which needs no trap. It puts the address at which it
/// is to go on in `rcx`, and finds all else as `syscall` would have left it.
pub fn jump_entry() -> u64 {
    crate::machine::jump_entry()
}

/// Why user code stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It made a system call. The instruction pointer is past the two-byte instruction.
    Syscall,
    /// It made a system call by a jump to the [`jump_entry`].
    Jumped,
    /// It could not use an address. The fault may be spurious: the mapping may allow it by now.
    PageFault {
        /// The address.
        address: usize,
        /// It was a store.
        write: bool,
        /// It was an instruction fetch.
        execute: bool,
    },
    /// It did something else that the CPU refuses or reports.
    Exception(Exception),
    /// The host wants [attention](crate::host::take_attention).
    Interrupted,
}

/// What the CPU objected to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    /// An integer division by zero, or one that overflowed.
    Divide,
    /// A single step.
    Debug,
    /// A breakpoint instruction.
    Breakpoint,
    /// An instruction that the CPU does not have.
    InvalidInstruction,
    /// A privileged instruction, a malformed address or a bad segment.
    Protection,
    /// A misaligned access, with alignment checks on.
    Alignment,
    /// An unmasked floating-point exception.
    FloatingPoint,
}

/// What the entry code saves each time that user code stops: all that kernel code can clobber.
#[repr(C, align(16))]
#[derive(Clone, Default)]
pub(crate) struct Saved {
    pub registers: Registers,
    pub xmm: [[u8; 16]; 16],
}
