//! Running user code, and the state of the CPU that belongs to it.

pub use crate::arch::UserContext;

/// Why user code stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It made a system call. The instruction pointer is past the instruction that made it.
    Syscall,
    /// It made a system call by a jump straight to the kernel, with no trap.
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
