//! A client's socket, which keeps its [`Activity`] up to date and fails once it has been cut.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::activity::{Activity, Phase};
use super::{Peer, Slot};

/// For a request's headers, from their first byte, or for the first request from the connection.
const HEADER_TIME: Duration = Duration::from_secs(10);

/// How long the rest of a refused request is read. Closing at once would reset the connection, and
/// a client that is still sending would see that in place of the reason.
const LINGER: Duration = Duration::from_secs(10);

pub struct Socket {
    stream: TcpStream,
    timer: Pin<Box<Sleep>>,
    is_closing: bool,
    slot: Slot,
}

impl Socket {
    pub fn new(stream: TcpStream, slot: Slot) -> Self {
        let _ = stream.set_nodelay(true);
        Self { stream, timer: Box::pin(sleep(HEADER_TIME)), is_closing: false, slot }
    }

    pub fn peer(&self) -> io::Result<Peer> {
        Ok(Peer::new(self.stream.peer_addr()?, self.stream.local_addr()?))
    }

    pub fn activity(&self) -> &Arc<Activity> {
        &self.slot.activity
    }

    /// Closes it in a way that the client cannot take for the end of a stream.
    pub fn reset(self) {
        // It fails only if the client has gone.
        let _ = rustix::net::sockopt::set_socket_linger(&self.stream, Some(Duration::ZERO));
    }

    /// Has a cut wake this task.
    fn wait<T>(&self, context: &Context) -> Poll<io::Result<T>> {
        let mut state = self.activity().state();
        state.waker = Some(context.waker().clone());
        if state.is_cut { Poll::Ready(Err(ErrorKind::TimedOut.into())) } else { Poll::Pending }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, into);
        let Self { timer, slot, .. } = &mut *self;
        let mut state = slot.activity.state();
        match (read.is_ready(), state.phase) {
            (true, Phase::Headers) => {}
            (true, Phase::Idle) if !state.has_body_left => {
                (state.phase, state.since) = (Phase::Headers, Instant::now());
            }
            (true, _) => state.since = Instant::now(),
            (false, Phase::Headers) => {
                timer.as_mut().reset(state.since + HEADER_TIME);
                state.is_cut |= timer.as_mut().poll(context).is_ready();
            }
            (false, _) => {}
        }
        drop(state);
        if read.is_ready() { read } else { self.wait(context) }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        let mut state = self.activity().state();
        state.awaits_reader = written.is_pending();
        if written.is_ready() {
            state.since = Instant::now();
            return written;
        }
        drop(state);
        self.wait(context)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if !self.is_closing {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
            if !self.activity().state().has_body_left {
                return Poll::Ready(Ok(()));
            }
            self.is_closing = true;
            self.timer.as_mut().reset(Instant::now() + LINGER);
        }
        let mut scrap = [0; 16 << 10];
        while self.timer.as_mut().poll(context).is_pending() {
            let mut scrap = ReadBuf::new(&mut scrap);
            match Pin::new(&mut self.stream).poll_read(context, &mut scrap) {
                Poll::Pending => return self.wait(context),
                Poll::Ready(Ok(())) if !scrap.filled().is_empty() => {}
                Poll::Ready(_) => break,
            }
        }
        Poll::Ready(Ok(()))
    }
}
