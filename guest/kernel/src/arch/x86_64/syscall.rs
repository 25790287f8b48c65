//! How a system call is made, and the one call that only this architecture has.

use frame::cpu::UserContext;

use crate::prelude::*;
use crate::process::Thread;

/// The `syscall` instruction.
pub(super) const SYSCALL: [u8; 2] = [0x0f, 0x05];

const ARCH_SET_GS: u32 = 0x1001;
const ARCH_SET_FS: u32 = 0x1002;
const ARCH_GET_FS: u32 = 0x1003;
const ARCH_GET_GS: u32 = 0x1004;
const ARCH_GET_CPUID: u32 = 0x1011;
const ARCH_SET_CPUID: u32 = 0x1012;

/// The registers of a thread that has stopped at a system call.
pub trait SyscallContext {
    /// Which call it is, until the return value is set.
    fn syscall_number(&self) -> u64;

    fn set_syscall_number(&mut self, number: u64);

    fn syscall_arguments(&self) -> [u64; 6];

    fn return_value(&self) -> u64;

    fn set_return_value(&mut self, value: u64);

    /// Has the thread make the call `number` again when it next runs.
    fn restart_syscall(&mut self, number: u64);
}

impl SyscallContext for UserContext {
    fn syscall_number(&self) -> u64 {
        self.registers().rax
    }

    fn set_syscall_number(&mut self, number: u64) {
        self.registers_mut().rax = number;
    }

    fn syscall_arguments(&self) -> [u64; 6] {
        let it = self.registers();
        [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9]
    }

    fn return_value(&self) -> u64 {
        self.registers().rax
    }

    fn set_return_value(&mut self, value: u64) {
        self.registers_mut().rax = value;
    }

    fn restart_syscall(&mut self, number: u64) {
        let registers = self.registers_mut();
        registers.rax = number;
        registers.rip = registers.rip.wrapping_sub(SYSCALL.len() as u64);
    }
}

pub fn arch_prctl(thread: &Thread, code: u32, address: usize) -> Result<u32> {
    let mut context = thread.context.borrow_mut();
    let is_valid = ensure(address < frame::space::USER_END, EPERM);
    let outcome = match code {
        ARCH_SET_FS => is_valid.map(|()| context.set_tls(address as u64)),
        ARCH_SET_GS => is_valid.map(|()| context.set_gs_base(address as u64)),
        ARCH_GET_FS => thread.write(address, &context.tls()),
        ARCH_GET_GS => thread.write(address, &context.gs_base()),
        // The instruction is always allowed.
        ARCH_GET_CPUID => return Ok(1),
        ARCH_SET_CPUID => Err(ENODEV),
        _ => Err(EINVAL),
    };
    outcome.map(|()| 0)
}

/// A sandbox has no I/O ports, so leave to use them can only be given up.
pub fn iopl(_: &Thread, level: u32) -> Result {
    ensure(level <= 3, EINVAL).and(ensure(level == 0, EPERM))
}

/// As [`iopl`].
pub fn ioperm(_: &Thread, first: u64, count: u64, is_wanted: u32) -> Result {
    ensure(count > 0 && first.saturating_add(count) <= 1 << 16, EINVAL)
        .and(ensure(is_wanted == 0, EPERM))
}
