//! A TCP connection with a program in a guest, as other threads use it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use abi::packet::INITIAL_CREDIT;

/// The bytes that wait for the guest before a write does.
const BUFFER: usize = INITIAL_CREDIT as usize;

/// How much is read before the guest is woken, to be granted room. Each grant interrupts it.
pub(crate) const BATCH: usize = INITIAL_CREDIT as usize / 4;

/// A byte stream to a program on a guest's loopback. Bytes move only while the guest runs.
///
/// Clones share it, so that one thread can read while another writes. It closes with the last of
/// them, or with its sandbox.
#[derive(Clone, Debug)]
pub struct Connection(Arc<Owner>);

/// Closes the connection when its last user has gone.
#[derive(Debug)]
struct Owner(Arc<Mutex<State>>);

/// What its users share with the thread that runs the guest.
#[derive(Debug)]
pub(crate) struct State {
    pub from_guest: VecDeque<u8>,
    /// What has been read since the guest was last granted room.
    pub consumed: usize,
    pub to_guest: VecDeque<u8>,
    /// No more will come from the guest.
    pub has_ended: bool,
    /// No more will go to the guest, after what is waiting.
    pub is_finished: bool,
    /// The guest takes no more.
    pub is_refused: bool,
    /// This side has closed.
    pub is_closed: bool,
    /// It has done so with a reset.
    pub is_reset: bool,
    /// The guest has reset it, or the sandbox went before the guest had ended its half.
    pub is_lost: bool,
    timeout: Option<Duration>,
    reader: Option<Waker>,
    pub writer: Option<Waker>,
    pub guest: Waker,
}

impl State {
    pub fn wake_users(&mut self) {
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }

    fn poll_room(&mut self, context: &mut Context) -> Poll<io::Result<usize>> {
        if self.is_finished || self.is_refused {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        } else if self.to_guest.len() == BUFFER {
            self.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(BUFFER - self.to_guest.len()))
    }

    fn close(&mut self) {
        (self.is_closed, self.is_finished) = (true, true);
        self.from_guest.clear();
        self.wake_users();
        self.guest.wake_by_ref();
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        crate::lock(&self.0).close();
    }
}

impl Connection {
    pub(crate) fn new(guest: Waker) -> (Self, Arc<Mutex<State>>) {
        let state = Arc::new(Mutex::new(State {
            from_guest: VecDeque::new(),
            consumed: 0,
            to_guest: VecDeque::new(),
            has_ended: false,
            is_finished: false,
            is_refused: false,
            is_closed: false,
            is_reset: false,
            is_lost: false,
            timeout: None,
            reader: None,
            writer: None,
            guest,
        }));
        (Self(Arc::new(Owner(state.clone()))), state)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.0.0)
    }

    /// Has each blocking read or write fail with [`ErrorKind::TimedOut`] after this long.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.state().timeout = timeout;
    }

    /// Ends this side's half, after what has been written. Reading goes on.
    pub fn finish(&self) {
        let mut state = self.state();
        state.is_finished = true;
        state.guest.wake_by_ref();
    }

    /// Ends both halves, after what has been written. Reads and writes that are waiting return.
    pub fn close(&self) {
        self.state().close();
    }

    /// Breaks it off. What has not been sent is dropped, and the guest's program gets `ECONNRESET`.
    pub fn reset(&self) {
        let mut state = self.state();
        state.is_reset = true;
        state.to_guest.clear();
        state.close();
    }

    /// The same, but only after what has been written.
    pub fn reset_when_sent(&self) {
        let mut state = self.state();
        state.is_reset = true;
        state.close();
    }

    /// Whether it has been closed here, or the guest will take no more.
    pub fn is_closed(&self) -> bool {
        let state = self.state();
        state.is_closed || state.is_refused
    }

    /// Reads without blocking, for any async runtime. Only the last task to wait is woken.
    pub fn poll_read(&self, context: &mut Context, into: &mut [u8]) -> Poll<io::Result<usize>> {
        if into.is_empty() {
            return Poll::Ready(Ok(0));
        }
        self.poll_lend(context, |mut bytes| bytes.read(into))
    }

    /// Shows some bytes to `take`, and drops as many as it has taken. At the end it is not called.
    pub(crate) fn poll_lend(
        &self,
        context: &mut Context,
        take: impl FnOnce(&[u8]) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state();
        if state.from_guest.is_empty() {
            if state.is_closed || state.has_ended {
                return Poll::Ready(Ok(0));
            } else if state.is_lost {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
            state.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let len = take(state.from_guest.as_slices().0)?;
        state.from_guest.drain(..len);
        state.consumed += len;
        if state.consumed >= BATCH {
            state.guest.wake_by_ref();
        }
        Poll::Ready(Ok(len))
    }

    /// How much a write would take now.
    pub(crate) fn poll_room(&self, context: &mut Context) -> Poll<io::Result<usize>> {
        self.state().poll_room(context)
    }

    /// Writes without blocking, for any async runtime. Only the last task to wait is woken.
    pub fn poll_write(&self, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut state = self.state();
        let len = bytes.len().min(ready!(state.poll_room(context))?);
        // Bytes that are there already are waiting for the guest, not for a wake.
        if state.to_guest.is_empty() {
            state.guest.wake_by_ref();
        }
        state.to_guest.extend(&bytes[..len]);
        Poll::Ready(Ok(len))
    }

    fn block(
        &self,
        mut attempt: impl FnMut(&mut Context) -> Poll<io::Result<usize>>,
    ) -> io::Result<usize> {
        struct Unpark(Thread);

        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }

        let waker = Arc::new(Unpark(thread::current())).into();
        let deadline = self.state().timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            if let Poll::Ready(result) = attempt(&mut Context::from_waker(&waker)) {
                return result;
            }
            match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                None => thread::park(),
                Some(Some(left)) => thread::park_timeout(left),
                Some(None) => return Err(ErrorKind::TimedOut.into()),
            }
        }
    }
}

impl Read for &Connection {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.block(|context| self.poll_read(context, into))
    }
}

impl Write for &Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.block(|context| self.poll_write(context, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Connection {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self).read(into)
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
