//! A socket with a limit on a whole message's time. The socket's own timeouts are for each call, so a
//! peer could stretch them for good with a byte now and then.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

/// Fails with `TimedOut` once it has waited for about its patience in all, and at most for twice that.
pub struct Timed<'a> {
    socket: &'a UnixStream,
    left: Duration,
}

impl<'a> Timed<'a> {
    pub fn new(socket: &'a UnixStream, patience: Duration) -> Self {
        Self { socket, left: patience }
    }

    fn when_ready(
        &mut self,
        readiness: PollFlags,
        mut call: impl FnMut(&UnixStream) -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        loop {
            match call(self.socket) {
                Err(Errno::AGAIN) => {}
                outcome => return Ok(outcome?),
            }
            let (started, timeout) = (Instant::now(), Timespec::try_from(self.left).ok());
            match poll(&mut [PollFd::new(self.socket, readiness)], timeout.as_ref()) {
                Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
                // One wait never takes all, since this process may have been stopped meanwhile.
                Ok(_) | Err(Errno::INTR) => self.left -= started.elapsed().min(self.left / 2),
                Err(cause) => return Err(cause.into()),
            }
        }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, |socket| {
            net::recv(socket, &mut *into, RecvFlags::DONTWAIT).map(|(len, _)| len)
        })
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        self.when_ready(PollFlags::OUT, |socket| net::send(socket, bytes, flags))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
