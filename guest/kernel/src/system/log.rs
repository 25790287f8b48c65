//! The kernel's log, which `dmesg` reads. It says which processes the kernel has killed.

use core::fmt::Arguments;

use crate::prelude::*;
use crate::sched::WaitQueue;

pub const CAPACITY: usize = 16 << 10;

const WARNING: u8 = 4;

#[derive(Default)]
pub struct Log {
    /// Whole lines. The oldest go when it is full.
    pub lines: RefCell<Vec<u8>>,
    /// How many of the last bytes no reader has taken yet.
    pub unread: Cell<usize>,
    pub queue: WaitQueue,
}

frame::global! {
    pub static LOG: Log = Log::default();
    /// What a console would show. There is none.
    pub static CONSOLE_LEVEL: Cell<u32> = Cell::new(WARNING.into());
}

pub fn warn(message: Arguments) {
    let microseconds = frame::clock::monotonic() / 1000;
    let line = format!(
        "<{WARNING}>[{:5}.{:06}] {message}\n",
        microseconds / 1_000_000,
        microseconds % 1_000_000
    );
    let mut lines = LOG.lines.borrow_mut();
    lines.extend(line.as_bytes());
    while lines.len() > CAPACITY {
        let end = lines.iter().position(|&byte| byte == b'\n').unwrap_or(0);
        lines.drain(..=end);
    }
    LOG.unread.update(|unread| lines.len().min(unread + line.len()));
    LOG.queue.wake();
}
