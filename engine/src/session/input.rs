//! A command's standard input.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::stream::Outbound;
use super::wire::Wire;

/// The bytes that a pipe holds before its writer waits.
const PIPE_SIZE: usize = abi::packet::INITIAL_CREDIT as usize;

/// Where a command's standard input comes from. By default it is empty.
#[derive(Debug, Default)]
pub struct Input<'a> {
    bytes: &'a [u8],
    pipe: Option<Reader>,
}

impl<'a> Input<'a> {
    /// These bytes, and then the end.
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self { bytes, pipe: None }
    }

    /// What another thread writes, until it drops the writer.
    ///
    /// ```no_run
    /// # use thawbox::{Command, Input, Sandbox, Stdio, Template};
    /// # let mut sandbox = Sandbox::start(&Template::open("default")?)?;
    /// let (input, mut writer) = Input::pipe();
    /// std::thread::spawn(move || std::io::copy(&mut std::io::stdin(), &mut writer));
    /// sandbox.run_with(&Command::new("sort"), Stdio::default().stdin(input))?;
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn pipe() -> (Self, InputWriter) {
        let pipe = Arc::<Pipe>::default();
        (Self { bytes: &[], pipe: Some(Reader(pipe.clone())) }, InputWriter(pipe))
    }

    /// Sends what there is and the guest has room for.
    pub(super) fn pump(&mut self, stream: &mut Outbound, wire: &mut Wire) {
        let has_ended = match &self.pipe {
            None => {
                self.bytes = &self.bytes[stream.send(wire, self.bytes)..];
                self.bytes.is_empty()
            }
            Some(Reader(pipe)) => {
                let mut state = pipe.state();
                state.waker.get_or_insert_with(|| wire.link.waker());
                let sent = stream.send(wire, state.bytes.make_contiguous());
                if sent > 0 {
                    state.bytes.drain(..sent);
                    pipe.has_room.notify_all();
                }
                state.is_closed && state.bytes.is_empty()
            }
        };
        if has_ended {
            stream.end(wire);
        }
        if !stream.is_open() {
            *self = Self::default();
        }
    }
}

#[derive(Debug, Default)]
struct Pipe {
    state: Mutex<State>,
    has_room: Condvar,
}

#[derive(Debug, Default)]
struct State {
    bytes: VecDeque<u8>,
    /// One of the two ends is gone.
    is_closed: bool,
    waker: Option<Waker>,
}

impl Pipe {
    fn state(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.state)
    }
}

#[derive(Debug)]
struct Reader(Arc<Pipe>);

impl Drop for Reader {
    fn drop(&mut self) {
        *self.0.state() = State { is_closed: true, ..State::default() };
        self.0.has_room.notify_all();
    }
}

/// The writing end of [`Input::pipe`].
///
/// A write waits while the guest is behind, and fails with [`io::ErrorKind::BrokenPipe`] once the
/// command has ended or closed its input.
#[derive(Debug)]
pub struct InputWriter(Arc<Pipe>);

impl Write for InputWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_full = |state: &mut State| state.bytes.len() == PIPE_SIZE;
        let state = self.0.has_room.wait_while(self.0.state(), is_full);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        if state.is_closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // Bytes that are there already are waiting for the guest, not for a wake.
        let waker = state.waker.clone().filter(|_| state.bytes.is_empty());
        let len = bytes.len().min(PIPE_SIZE - state.bytes.len());
        state.bytes.extend(&bytes[..len]);
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for InputWriter {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.is_closed = true;
        state.waker.iter().for_each(Waker::wake_by_ref);
    }
}
