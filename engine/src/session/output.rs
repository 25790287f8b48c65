//! Where a command's output goes.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, IoSlice, IsTerminal, Write};
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::{Errno, ReadWriteFlags};

use super::Input;
use super::stream::Inbound;
use super::wire::Wire;
use crate::{Error, Killed, NoSpace, Result, Warmth};

/// Where one stream of output goes. A reader that is slow makes the guest's writer wait, and one
/// that has gone gives it `SIGPIPE`.
#[derive(Default)]
#[non_exhaustive]
pub enum Output<'a> {
    /// Into the [`Report`](crate::Report).
    #[default]
    Capture,
    /// Nowhere.
    Discard,
    /// To a descriptor, as it comes. Limits are kept even if nothing reads from it, but for a
    /// terminal only if it was opened with `O_NONBLOCK`.
    Fd(BorrowedFd<'a>),
    /// To a writer, as it comes. While it blocks, the guest stands still and no limit can end it.
    Writer(&'a mut dyn Write),
}

impl fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Capture => f.write_str("Capture"),
            Self::Discard => f.write_str("Discard"),
            Self::Fd(fd) => f.debug_tuple("Fd").field(fd).finish(),
            Self::Writer(_) => f.write_str("Writer(..)"),
        }
    }
}

/// A command's streams. By default its input is empty and its output is captured.
#[derive(Default)]
pub struct Stdio<'a> {
    pub(super) stdin: Input<'a>,
    pub(super) stdout: Output<'a>,
    pub(super) stderr: Output<'a>,
    pub(super) trace: Option<Output<'a>>,
    pub(super) on_start: Option<&'a mut dyn FnMut(u32)>,
    pub(super) on_warmth: Option<&'a mut dyn FnMut(Warmth)>,
    pub(super) on_out_of_memory: Option<&'a mut dyn FnMut(&Killed)>,
    pub(super) on_no_space: Option<&'a mut dyn FnMut(NoSpace)>,
}

impl fmt::Debug for Stdio<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stdin, stdout, stderr, trace, .. } = self;
        let mut f = f.debug_struct("Stdio");
        f.field("stdin", stdin).field("stdout", stdout).field("stderr", stderr);
        f.field("trace", trace).finish_non_exhaustive()
    }
}

impl<'a> Stdio<'a> {
    /// Sets standard input.
    #[must_use]
    pub fn stdin(self, stdin: Input<'a>) -> Self {
        Self { stdin, ..self }
    }

    /// Sets standard output.
    #[must_use]
    pub fn stdout(self, stdout: Output<'a>) -> Self {
        Self { stdout, ..self }
    }

    /// Sets standard error.
    #[must_use]
    pub fn stderr(self, stderr: Output<'a>) -> Self {
        Self { stderr, ..self }
    }

    /// Asks for a line of text for each system call. If captured, it follows standard error.
    #[must_use]
    pub fn trace(self, trace: Output<'a>) -> Self {
        Self { trace: Some(trace), ..self }
    }

    /// Asks for the command's process id in the guest, once it has started and before any output.
    #[must_use]
    pub fn on_start(self, on_start: &'a mut dyn FnMut(u32)) -> Self {
        Self { on_start: Some(on_start), ..self }
    }

    /// Asks for the [`Report::warmth`](crate::Report::warmth) of code, if it has any, just before
    /// [`on_start`](Self::on_start).
    #[must_use]
    pub fn on_warmth(self, on_warmth: &'a mut dyn FnMut(Warmth)) -> Self {
        Self { on_warmth: Some(on_warmth), ..self }
    }

    /// Asks for each of [`Report::out_of_memory`](crate::Report::out_of_memory) as it is killed.
    #[must_use]
    pub fn on_out_of_memory(self, on_out_of_memory: &'a mut dyn FnMut(&Killed)) -> Self {
        Self { on_out_of_memory: Some(on_out_of_memory), ..self }
    }

    /// Asks for [`Report::no_space`](crate::Report::no_space) as soon as it is known.
    #[must_use]
    pub fn on_no_space(self, on_no_space: &'a mut dyn FnMut(NoSpace)) -> Self {
        Self { on_no_space: Some(on_no_space), ..self }
    }
}

/// An [`Output`] in use.
pub(super) struct Sink<'a> {
    pub stream: Inbound,
    output: Output<'a>,
    pub captured: Vec<u8>,
    /// What a descriptor has not taken yet. The stream's credit bounds it.
    waiting: VecDeque<u8>,
    style: Option<Style>,
}

/// How to write to a descriptor without blocking. Its flags are shared with other processes, so
/// it cannot simply be made non-blocking.
#[derive(Clone, Copy)]
enum Style {
    /// A file never waits for a reader.
    Plain,
    NoWait,
    /// Once it polls as writable, a pipe takes this many bytes. A terminal may take fewer, and
    /// then waits unless it is non-blocking.
    Polled(usize),
}

impl<'a> Sink<'a> {
    pub fn new(stream: Inbound, output: Output<'a>) -> Self {
        Self { stream, output, captured: Vec::new(), waiting: VecDeque::new(), style: None }
    }

    pub fn is_capturing(&self) -> bool {
        matches!(self.output, Output::Capture)
    }

    pub fn is_discarding(&self) -> bool {
        matches!(self.output, Output::Discard)
    }

    /// The descriptor that this is waiting for.
    pub fn stalled(&self) -> Option<BorrowedFd<'a>> {
        match self.output {
            Output::Fd(fd) if !self.waiting.is_empty() => Some(fd),
            _ => None,
        }
    }

    pub fn write(&mut self, bytes: &[u8], wire: &mut Wire) -> Result<()> {
        match &mut self.output {
            Output::Capture => self.captured.extend(bytes),
            Output::Discard => {}
            Output::Fd(_) => {
                self.waiting.extend(bytes);
                return self.flush(wire);
            }
            Output::Writer(writer) => {
                if let Err(cause) = writer.write_all(bytes).and_then(|()| writer.flush()) {
                    return self.fail(cause, wire);
                }
            }
        }
        self.stream.release(wire, bytes.len());
        Ok(())
    }

    /// Writes as much as the descriptor takes at once.
    pub fn flush(&mut self, wire: &mut Wire) -> Result<()> {
        while let Some(fd) = self.stalled() {
            let style = self.style.get_or_insert_with(|| Style::of(fd));
            match style.write(fd, self.waiting.as_slices().0) {
                Ok(0) | Err(Errno::AGAIN) => break,
                Ok(len) => {
                    self.waiting.drain(..len);
                    self.stream.release(wire, len);
                }
                Err(Errno::INTR) => {}
                Err(cause) => return self.fail(cause.into(), wire),
            }
        }
        Ok(())
    }

    fn fail(&mut self, cause: io::Error, wire: &mut Wire) -> Result<()> {
        self.waiting.clear();
        self.stream.close(wire);
        match cause.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Ok(()),
            _ => Err(Error::Output(cause)),
        }
    }
}

impl Style {
    fn of(fd: BorrowedFd) -> Self {
        match rustix::fs::fstat(fd).map(|status| FileType::from_raw_mode(status.st_mode)) {
            Ok(FileType::Fifo | FileType::Socket) => Self::NoWait,
            _ if fd.is_terminal() => Self::Polled(256),
            _ => Self::Plain,
        }
    }

    fn write(&mut self, fd: BorrowedFd, bytes: &[u8]) -> Result<usize, Errno> {
        match *self {
            Self::Plain => rustix::io::write(fd, bytes),
            Self::NoWait => {
                let (slices, here) = ([IoSlice::new(bytes)], u64::MAX);
                match rustix::io::pwritev2(fd, &slices, here, ReadWriteFlags::NOWAIT) {
                    Err(Errno::OPNOTSUPP | Errno::NOSYS) => {
                        *self = Self::Polled(libc::PIPE_BUF);
                        self.write(fd, bytes)
                    }
                    result => result,
                }
            }
            Self::Polled(most) => {
                let mut watched = [PollFd::from_borrowed_fd(fd, PollFlags::OUT)];
                match rustix::event::poll(&mut watched, Some(&Timespec::default()))? {
                    0 => Err(Errno::AGAIN),
                    _ => rustix::io::write(fd, &bytes[..bytes.len().min(most)]),
                }
            }
        }
    }
}
