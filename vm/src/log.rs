//! What a guest's kernel says in words: lines for the debugging log, and why it crashed.

use abi::control;
use abi::control::{MAX_BACKTRACE, MAX_TEXT};
use abi::ring::Shared;

use crate::ram::Ram;
use crate::{Error, Kernel, printable, trace};

/// The most that one sandbox adds to the host's log, in bytes.
pub const MAX_LOG: usize = 256 << 10;

/// More than what is printed around each line.
const MARGIN: usize = 64;

#[derive(Default)]
pub(crate) struct Log {
    bytes: usize,
}

impl Log {
    /// Prints the line in the control page, which the guest says is `len` bytes long.
    pub fn print(&mut self, ram: &Ram, len: u64) {
        if self.bytes > MAX_LOG {
            return;
        }
        let line = text(ram, len);
        self.bytes += MARGIN + line.len();
        match self.bytes <= MAX_LOG {
            true => trace::line(format_args!("guest: {line}")),
            false => trace::line(format_args!("the rest of the guest's log is dropped")),
        }
    }
}

/// The crash that the control page describes. The backtrace has names if the `kernel` is known.
pub(crate) fn crash(ram: &Ram, len: u64, kernel: Option<&Kernel>) -> Error {
    let callers = (0..MAX_BACKTRACE as u64)
        .map(|index| ram.load(control!(backtrace) + 8 * index))
        .take_while(|&address| address != 0)
        .map(|address| match kernel {
            Some(kernel) => format!("\n    at {}", kernel.describe(address)),
            None => format!("\n    at {address:#x}"),
        });
    Error::Crashed(format!("its kernel failed: {}{}", text(ram, len), String::from_iter(callers)))
}

fn text(ram: &Ram, len: u64) -> String {
    let mut text = vec![0; len.min(MAX_TEXT as u64) as usize];
    ram.read(control!(text), &mut text);
    printable(&text)
}
