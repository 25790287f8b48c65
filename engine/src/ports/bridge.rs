//! Carries bytes between a client's socket and its connection to the guest.
//!
//! It keeps none itself: it reads from one side only what the other has room for. An orderly end of
//! either half is passed on as one, and anything else as a reset, so that no stream that was cut
//! short looks whole.

use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::net::{SendFlags, send, sockopt};

use crate::Connection;

pub struct Bridge {
    client: TcpStream,
    guest: Connection,
    /// What the socket has refused to do, and must be ready for before it is tried again.
    awaited: PollFlags,
    /// The client's bytes are still going to the guest.
    is_uploading: bool,
    is_downloading: bool,
    has_failed: bool,
}

impl Bridge {
    pub fn new(client: TcpStream, guest: Connection) -> Self {
        let awaited = PollFlags::empty();
        Self { client, guest, awaited, is_uploading: true, is_downloading: true, has_failed: false }
    }

    /// Moves what can move, and says whether the connection goes on.
    pub fn carry(&mut self, context: &mut Context, scratch: &mut [u8]) -> bool {
        // What the guest said before it broke off must reach the client first.
        let carried = self.download(context).and_then(|()| self.upload(context, scratch));
        self.has_failed |= carried.is_err();
        !self.has_failed && (self.is_uploading || self.is_downloading)
    }

    /// Even with nothing awaited, a socket reports a reset. But once both its halves have ended, it
    /// would report that without end.
    pub fn watch(&self) -> Option<PollFd<'_>> {
        (self.is_downloading || !self.awaited.is_empty())
            .then(|| PollFd::new(&self.client, self.awaited))
    }

    pub fn notice(&mut self, events: PollFlags) {
        self.awaited -= events;
        self.has_failed |= events.contains(PollFlags::ERR);
    }

    fn download(&mut self, context: &mut Context) -> io::Result<()> {
        while self.is_downloading && !self.awaited.contains(PollFlags::OUT) {
            // A library cannot count on `SIGPIPE` being ignored.
            let write = |bytes: &[u8]| Ok(send(&self.client, bytes, SendFlags::NOSIGNAL)?);
            match self.guest.poll_lend(context, write) {
                Poll::Pending => break,
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(Ok(0)) => {
                    self.client.shutdown(Shutdown::Write)?;
                    self.is_downloading = false;
                }
                Poll::Ready(Err(cause)) => self.await_or_fail(PollFlags::OUT, cause)?,
            }
        }
        Ok(())
    }

    fn upload(&mut self, context: &mut Context, scratch: &mut [u8]) -> io::Result<()> {
        while self.is_uploading && !self.awaited.contains(PollFlags::IN) {
            let room = match self.guest.poll_room(context) {
                Poll::Pending => break,
                Poll::Ready(Ok(room)) => room.min(scratch.len()),
                // The guest takes no more. If the client sends more, the close resets it.
                Poll::Ready(Err(_)) => {
                    self.is_uploading = false;
                    break;
                }
            };
            match (&self.client).read(&mut scratch[..room]) {
                Ok(0) => {
                    self.guest.finish();
                    self.is_uploading = false;
                }
                // There is room, so it fails only for the reason above.
                Ok(len) => drop(self.guest.poll_write(context, &scratch[..len])),
                Err(cause) => self.await_or_fail(PollFlags::IN, cause)?,
            }
        }
        Ok(())
    }

    fn await_or_fail(&mut self, readiness: PollFlags, cause: io::Error) -> io::Result<()> {
        self.awaited |= readiness;
        if cause.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(cause) }
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        if self.has_failed || self.is_uploading {
            self.guest.reset();
        }
        if self.has_failed || self.is_downloading {
            // It fails only if the client has gone.
            let _ = sockopt::set_socket_linger(&self.client, Some(Duration::ZERO));
        }
    }
}
