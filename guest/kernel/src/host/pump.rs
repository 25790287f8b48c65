//! Carrying bytes between a job's files and the host's streams.

use crate::channel::stream::{Incoming, Outgoing};
use crate::io::VecSink;
use crate::prelude::*;
use crate::vfs::File;

/// Carries what the host sends to a job.
pub struct Input {
    pub stream: Incoming,
    pub file: Rc<File>,
}

/// Carries what a job writes to the host.
pub struct Output {
    pub file: Rc<File>,
    pub stream: Outgoing,
    /// Once the job has ended, how much of what it wrote is still to be sent.
    pub left: usize,
}

impl Input {
    /// Moves what can move, and asks to be woken for more. Returns false when either side has closed.
    pub fn pump(&self) -> bool {
        loop {
            match self.stream.lend(|mut bytes| self.file.try_write(None, &mut bytes)) {
                Ok(_) => {}
                Err(EAGAIN) => break,
                Err(_) => return false,
            }
        }
        self.file
            .ops()
            .queue()
            .into_iter()
            .chain([self.stream.queue()])
            .for_each(|queue| queue.add_waiter());
        true
    }
}

impl Output {
    /// Moves what can move, and asks to be woken for more. Returns false when there will be no more.
    pub fn pump(&mut self) -> bool {
        loop {
            let Some(room) = self.stream.room().ok().filter(|_| self.left > 0) else {
                return false;
            };
            let mut sink = VecSink::new(room.min(self.left));
            match if room == 0 { Err(EAGAIN) } else { self.file.try_read(None, &mut sink) } {
                Ok(1..) => self.left -= self.stream.send(&sink.bytes).unwrap_or(0),
                Err(EAGAIN) => break,
                Ok(0) | Err(_) => return false,
            }
        }
        self.file
            .ops()
            .queue()
            .into_iter()
            .chain([self.stream.queue()])
            .for_each(|queue| queue.add_waiter());
        true
    }
}
