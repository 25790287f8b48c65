//! x86-64: its registers, the ways into user code and back, and its few special instructions.

mod context;
mod cpuid;
#[cfg(not(feature = "hosted"))]
pub(super) mod entry;
#[cfg(not(feature = "hosted"))]
pub(super) mod instructions;
mod segments;
mod vector;

pub(crate) use context::InCpu;
pub use context::UserContext;
pub use cpuid::{basic_features, cpuid};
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

/// What the entry code saves each time that user code stops: all that kernel code can clobber.
#[repr(C, align(16))]
#[derive(Clone, Default)]
pub(crate) struct Saved {
    pub registers: Registers,
    pub xmm: [[u8; 16]; 16],
}
