//! Linux's conventions on x86-64.

pub mod cpuinfo;
pub mod debug;
pub mod elf;
pub mod inspect;
pub mod rewrite;
pub mod signal;
pub mod syscall;
pub mod trap;
