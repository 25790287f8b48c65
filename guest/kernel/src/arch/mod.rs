//! Whatever names a register or an instruction.
//!
//! The rest of the kernel uses only the names below, which another architecture would supply too,
//! and the instruction pointer, stack pointer and TLS of the frame's `UserContext`.

mod x86_64;

pub use x86_64::cpuinfo::cpuinfo;
pub use x86_64::debug::DebugRegisters;
pub use x86_64::elf::{self, MACHINE};
pub use x86_64::inspect::{AUDIT_ARCHITECTURE, RegisterSet, peek_user, poke_user};
pub use x86_64::rewrite;
pub use x86_64::signal::{RED_ZONE, SignalFrame};
pub use x86_64::syscall::{SyscallContext, arch_prctl, ioperm, iopl};
pub use x86_64::trap::Trap;
