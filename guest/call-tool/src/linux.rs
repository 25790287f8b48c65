//! The little of a C library that the program needs: its start, and four system calls.

#![allow(unsafe_code, reason = "there is no C library to make the calls")]

use core::arch::{asm, global_asm};
use core::ffi::CStr;

global_asm!(include_str!("../../frame/src/arch/x86_64/strings.s"));
global_asm!(".globl _start", "_start:", "mov rdi, rsp", "call {}", sym start);

const READ: usize = 0;
const WRITE: usize = 1;
const OPEN: usize = 2;
const EXIT: usize = 231;
const READ_WRITE: usize = 2;

/// A system call has failed.
pub struct Failed;

/// An open file.
#[derive(Clone, Copy)]
pub struct File(usize);

pub const STDIN: File = File(0);
pub const STDOUT: File = File(1);
pub const STDERR: File = File(2);

impl File {
    pub fn open(path: &CStr) -> Result<Self, Failed> {
        // SAFETY: the kernel only reads the path, which ends in a NUL byte.
        unsafe { call(OPEN, [path.as_ptr() as usize, READ_WRITE, 0]) }.map(Self)
    }

    /// The next bytes. At the end there are none.
    pub fn read(self, buffer: &mut [u8]) -> Result<&[u8], Failed> {
        // SAFETY: the kernel writes only within the buffer.
        let len = unsafe { call(READ, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) }?;
        buffer.get(..len).ok_or(Failed)
    }

    pub fn write(self, mut bytes: &[u8]) -> Result<(), Failed> {
        while !bytes.is_empty() {
            // SAFETY: the kernel only reads the bytes.
            let len = unsafe { call(WRITE, [self.0, bytes.as_ptr() as usize, bytes.len()]) }?;
            bytes = bytes.get(len..).ok_or(Failed)?;
        }
        Ok(())
    }
}

/// # Safety
///
/// The call may touch only memory that the caller lends it.
unsafe fn call(number: usize, [first, second, third]: [usize; 3]) -> Result<usize, Failed> {
    let result: isize;
    // SAFETY: these are the registers that a system call uses; the rest is the caller's promise.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") first, in("rsi") second,
            in("rdx") third, out("rcx") _, out("r11") _, options(nostack));
    }
    result.try_into().map_err(|_| Failed)
}

fn exit(status: u8) -> ! {
    loop {
        // SAFETY: it touches no memory.
        let _ = unsafe { call(EXIT, [status.into(), 0, 0]) };
    }
}

/// # Safety
///
/// `stack` is as the kernel leaves it: a count, and so many pointers to strings that never change.
unsafe extern "C" fn start(stack: *const usize) -> ! {
    unsafe extern "C" {
        fn frame_strlen(text: *const u8) -> usize;
    }
    let argument = |index: usize| {
        // SAFETY: the index is within the count, and the string ends in a NUL byte.
        unsafe {
            let text = (index < *stack).then(|| *stack.add(1 + index) as *const u8)?;
            Some(core::slice::from_raw_parts(text, frame_strlen(text)))
        }
    };
    exit(crate::main([1, 2, 3].map(argument)))
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(101)
}
