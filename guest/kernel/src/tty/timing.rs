//! `VMIN` and `VTIME`: how long a non-canonical read goes on gathering bytes.

use super::end::End;
use super::terminal::Side;
use crate::io::{File, Sink};
use crate::prelude::*;
use crate::process::Thread;
use crate::time::after;

/// The unit of `VTIME`, in nanoseconds.
const TENTH: u64 = 100_000_000;

/// A read that does not simply wait for its first byte.
pub struct Timing<'a> {
    file: &'a File,
    end: &'a End,
    minimum: usize,
    /// The longest wait after a byte or, with no minimum, for the first.
    patience: Option<u64>,
}

impl<'a> Timing<'a> {
    /// The timing of a read of `file`, if it is a terminal that has been given one.
    pub fn of(file: &'a File) -> Option<Self> {
        let end = file.downcast::<End>().filter(|end| end.side == Side::Slave)?;
        let settings = end.terminal.discipline.borrow().settings();
        let (minimum, tenths) = (settings.character(VMIN).into(), settings.character(VTIME));
        let patience = (tenths > 0).then(|| u64::from(tenths) * TENTH);
        let applies = minimum != 1 && !settings.has(ICANON) && !file.has_flag(O_NONBLOCK);
        applies.then_some(Self { file, end, minimum, patience })
    }

    pub async fn read(self, thread: &Thread, sink: &mut dyn Sink) -> Result<usize> {
        let queue = self.end.terminal.queue(Side::Slave);
        let mut total = 0;
        loop {
            let deadline = self.patience.filter(|_| total > 0 || self.minimum == 0).map(after);
            match thread.block(queue, deadline, || self.file.try_read(None, sink)).await {
                Ok(count @ 1..) => total += count,
                Err(errno) if total == 0 && errno != ETIMEDOUT => return Err(errno),
                Ok(0) | Err(_) => return Ok(total),
            }
            if total >= self.minimum || sink.room() == 0 {
                return Ok(total);
            }
        }
    }
}
