//! Standard streams that wait, however they were opened.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

/// Waits as a blocking descriptor does: whoever shares this one may have made it non-blocking.
pub struct Blocking<F>(pub F);

impl<F: AsFd> Blocking<F> {
    fn retry(
        &self,
        ready: PollFlags,
        mut call: impl FnMut(&F) -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        loop {
            match call(&self.0) {
                Err(Errno::AGAIN | Errno::INTR) => wait_for(&self.0, ready),
                result => return Ok(result?),
            }
        }
    }
}

impl<F: AsFd> Read for Blocking<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(PollFlags::IN, |file| rustix::io::read(file, &mut *buffer))
    }
}

impl<F: AsFd> Write for Blocking<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(PollFlags::OUT, |file| rustix::io::write(file, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It also returns at an error or a hang-up.
pub fn wait_for(file: impl AsFd, ready: PollFlags) {
    while rustix::event::poll(&mut [PollFd::new(&file, ready)], None) == Err(Errno::INTR) {}
}
