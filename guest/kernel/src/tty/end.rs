//! An open side of a terminal.

use super::terminal::{Side, Terminal};
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::{Events, WaitQueue};
use crate::vfs::{FileOps, ReadTiming};

/// A terminal has one end that is its master, and any number that are its slave.
pub struct End {
    pub terminal: Rc<Terminal>,
    pub side: Side,
}

impl End {
    pub fn new(terminal: Rc<Terminal>, side: Side) -> Self {
        if side == Side::Slave {
            terminal.slaves.update(|count| Some(count.unwrap_or(0) + 1));
        }
        Self { terminal, side }
    }
}

impl FileOps for End {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        let terminal = &self.terminal;
        if sink.room() == 0 || terminal.is_hung_up.get() {
            return Ok(0);
        }
        if self.side == Side::Slave {
            terminal.guard(SIGTTIN)?;
            return terminal.operate(|discipline| discipline.read(sink));
        }
        match terminal.operate(|discipline| discipline.read_shown(sink)) {
            Err(EAGAIN) if terminal.is_abandoned() => Err(EIO),
            outcome => outcome,
        }
    }

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        let terminal = &self.terminal;
        ensure(!terminal.is_hung_up.get(), EIO)?;
        if source.remaining() == 0 {
            return Ok(0);
        }
        if self.side == Side::Slave {
            if terminal.discipline.borrow().settings().has(TOSTOP) {
                terminal.guard(SIGTTOU)?;
            }
            return terminal.operate(|discipline| discipline.write(source));
        }
        ensure(!terminal.is_typing_suspended.get(), EAGAIN)?;
        terminal.operate(|discipline| discipline.type_in(source))
    }

    fn poll(&self) -> Events {
        self.terminal.poll(self.side)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(self.terminal.queue(self.side))
    }

    fn signal_queue(&self) -> Option<&WaitQueue> {
        self.queue()
    }

    fn read_timing(&self) -> Option<ReadTiming> {
        /// The unit of `VTIME`, in nanoseconds.
        const TENTH: u64 = 100_000_000;
        let settings = self.terminal.discipline.borrow().settings();
        let (minimum, tenths) = (settings.character(VMIN).into(), settings.character(VTIME));
        let timeout = (tenths > 0).then(|| u64::from(tenths) * TENTH);
        let applies = self.side == Side::Slave && minimum != 1 && !settings.has(ICANON);
        applies.then_some(ReadTiming { minimum, timeout })
    }

    fn readable_bytes(&self) -> Result<usize> {
        ensure(!self.terminal.is_hung_up.get(), EIO)?;
        let discipline = self.terminal.discipline.borrow();
        Ok(match self.side {
            Side::Master => discipline.shown_bytes(),
            Side::Slave => discipline.readable_bytes(),
        })
    }

    fn ioctl(&self, thread: &Thread, request: u32, argument: usize) -> Result<usize> {
        self.answer(thread, request, argument)
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let terminal = &self.terminal;
        if self.side == Side::Master {
            return terminal.hang_up();
        }
        terminal.slaves.update(|count| count.map(|count| count - 1));
        if terminal.is_abandoned() {
            terminal.queue(Side::Master).wake();
        }
    }
}
