//! The user code that the checks run, and a space to run it in.

#![allow(unsafe_code, reason = "the programs are assembly")]

use frame::cpu::UserContext;
use frame::memory::Page;
use frame::space::{Access, AddressSpace};

pub const CODE: usize = 0x40_0000;
pub const DATA: usize = 0x60_0000;

pub const NONE: Access = Access { read: false, write: false, execute: false };
pub const READ: Access = Access { read: true, ..NONE };
pub const WRITE: Access = Access { write: true, ..READ };

/// The programs, in the order in which they are laid out, 128 bytes apart.
#[derive(Clone, Copy, Debug)]
pub enum Program {
    Syscalls,
    /// Loads rax from [rdi].
    Load,
    /// Stores rsi at [rdi].
    Store,
    Divide,
    Breakpoint,
    Invalid,
    MaskInterrupts,
    ReadPort,
    /// Keeps rdi in a vector register, the x87 stack and the red zone, and checks those and the two
    /// segment bases for ever. It makes a system call each time round if rsi is not zero.
    Guard,
}

core::arch::global_asm!(
    ".pushsection .rodata.programs, \"a\"",
    ".balign 128; .globl programs; programs:",
    "2: syscall; jmp 2b",
    ".balign 128; mov rax, [rdi]; syscall",
    ".balign 128; mov [rdi], rsi; syscall",
    ".balign 128; xor ecx, ecx; div ecx",
    ".balign 128; int3",
    ".balign 128; ud2",
    ".balign 128; cli",
    ".balign 128; in al, 0x80",
    ".balign 128; mov [rsp - 8], rdi; vbroadcastsd ymm3, [rsp - 8]; fild qword ptr [rsp - 8]",
    "3: vextractf128 xmm0, ymm3, 1; vmovq rax, xmm0; cmp rax, rdi; jne 4f",
    "vmovq rax, xmm3; cmp rax, [rsp - 8]; jne 4f",
    "fld st(0); fistp qword ptr [rsp - 16]; cmp rdi, [rsp - 16]; jne 4f",
    "rdfsbase rax; cmp rax, rdi; jne 4f; rdgsbase rax; cmp rax, rdi; jne 4f",
    "inc rbx; test rsi, rsi; jz 3b; syscall; jmp 3b",
    "4: ud2",
    ".balign 128; .zero 4096",
    ".popsection",
);

unsafe extern "C" {
    safe static programs: [u8; 4096];
}

impl Program {
    pub fn address(self) -> usize {
        CODE + 128 * self as usize
    }

    pub fn start(self, rdi: usize, rsi: u64) -> UserContext {
        let mut context = UserContext::new(self.address(), DATA + 4096);
        (context.registers_mut().rdi, context.registers_mut().rsi) = (rdi as u64, rsi);
        context
    }
}

pub fn page_of(bytes: &[u8]) -> Page {
    let page = Page::zeroed().unwrap();
    page.write(0, bytes);
    page
}

/// A space with the programs and a page of data.
pub fn space() -> AddressSpace {
    let mut space = AddressSpace::new().unwrap();
    space.map(CODE, page_of(&programs), Access { execute: true, ..READ }).unwrap();
    space.map(DATA, page_of(&[]), WRITE).unwrap();
    space
}
