//! The calls on a socket that make a thread wait.

use linux_raw_sys::net::*;

use super::{Envelope, Received, Socket};
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::process::Thread;
use crate::vfs::{Direction, File};

impl Socket {
    /// Connects, waiting for room in the listener's backlog.
    pub async fn connect_to(&self, thread: &Thread, address: &[u8]) -> Result {
        match self.block(thread, Direction::Write, 0, || self.connect(address)).await {
            Err(EAGAIN) if self.endpoint().class.is_tcp() => Err(EINPROGRESS),
            outcome => outcome,
        }
    }

    /// Waits for a connection, and returns its file and the address that it came from.
    pub async fn next_connection(
        &self,
        thread: &Thread,
        flags: u32,
    ) -> Result<(Rc<File>, Vec<u8>)> {
        let (protocol, address) = self.block(thread, Direction::Read, 0, || self.accept()).await?;
        Ok((Self::file(protocol, flags), address))
    }

    /// Sends, waiting until all of `source` has gone.
    pub async fn send_message(
        &self,
        thread: &Thread,
        source: &mut dyn Source,
        mut envelope: Envelope,
        flags: u32,
    ) -> Result<usize> {
        let mut sent = 0;
        let attempt = || loop {
            sent += self.send(source, &mut envelope, flags)?;
            if source.remaining() == 0 {
                return Ok(());
            }
        };
        let outcome = self.block(thread, Direction::Write, flags, attempt).await;
        if sent > 0 {
            // An error that follows some bytes is left for the next call.
            self.endpoint()
                .error
                .update(|error| error.or(outcome.err().filter(|&errno| errno == ECONNRESET)));
            return Ok(sent);
        }
        let may_signal = flags & MSG_NOSIGNAL == 0 && self.endpoint().is_stream();
        if may_signal { thread.signal_if_broken(outcome) } else { outcome }.map(|()| 0)
    }

    /// Receives, waiting for something, or with `MSG_WAITALL` for a stream to fill `sink`.
    pub async fn receive_message(
        &self,
        thread: &Thread,
        sink: &mut dyn Sink,
        flags: u32,
    ) -> Result<Received> {
        let endpoint = self.endpoint();
        // Errors are reported one at a time, and never queued.
        ensure(flags & MSG_ERRQUEUE == 0 || !endpoint.class.is_inet(), EAGAIN)?;
        let mut discard = Discard(sink.room());
        let sink =
            if flags & MSG_TRUNC != 0 && endpoint.class.is_tcp() { &mut discard } else { sink };
        let wants_all =
            endpoint.is_stream() && flags & (MSG_WAITALL | MSG_PEEK | MSG_OOB) == MSG_WAITALL;
        let mut so_far: Option<Received> = None;
        let attempt = || loop {
            // An error that follows some bytes is left for the next call.
            if so_far.is_some() && endpoint.readable_bytes() == 0 && endpoint.has_ended() {
                return Ok(());
            }
            let mut received = self.receive(sink, flags)?;
            let is_done =
                !wants_all || received.length == 0 || received.is_cut_short || sink.room() == 0;
            received.length += so_far.as_ref().map_or(0, |earlier| earlier.length);
            so_far = Some(received);
            if is_done {
                return Ok(());
            }
        };
        let outcome = self.block(thread, Direction::Read, flags, attempt).await;
        so_far.map_or_else(|| outcome.map(|()| Received::default()), Ok)
    }

    async fn block<T>(
        &self,
        thread: &Thread,
        direction: Direction,
        flags: u32,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        match self.endpoint().owner().filter(|_| flags & MSG_DONTWAIT == 0) {
            Some(file) => file.block(thread, direction, attempt).await,
            None => attempt(),
        }
    }
}

/// Takes a number of bytes and keeps none.
struct Discard(usize);

impl Sink for Discard {
    fn room(&self) -> usize {
        self.0
    }

    fn put(&mut self, bytes: &[u8]) -> Result {
        self.0 -= bytes.len();
        Ok(())
    }
}
