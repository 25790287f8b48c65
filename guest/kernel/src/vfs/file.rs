//! An open file: what `open`, `pipe` or `socket` makes, and what duplicated descriptors share.

use core::any::Any;
use core::cell::OnceCell;

use super::Inode;
use super::pseudo::{Opaque, SUPERBLOCKS};
use super::sigio::Sigio;
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::{Events, WaitQueue};
use crate::signal::Info;

/// The way that bytes move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// What a file reads and writes. No method waits: one that would have to fails with `EAGAIN`, and
/// is tried again when the [queue](FileOps::queue) is notified.
pub trait FileOps: Any {
    /// Reads at `position`, which streams ignore. Zero is the end of the file.
    fn read(&self, _position: u64, _sink: &mut dyn Sink) -> Result<usize> {
        Err(EINVAL)
    }

    /// Writes some of `source` at `position`, which streams ignore.
    fn write(&self, _position: u64, _source: &mut dyn Source) -> Result<usize> {
        Err(EINVAL)
    }

    /// Whether positions mean anything.
    fn is_seekable(&self) -> bool {
        false
    }

    /// What can be done without waiting.
    fn poll(&self) -> Events {
        Events::READABLE | Events::WRITABLE
    }

    /// Where changes are reported. A file that never makes anyone wait has no queue.
    fn queue(&self) -> Option<&WaitQueue> {
        None
    }

    /// The same queue, if the file can raise the signals of `O_ASYNC`.
    fn signal_queue(&self) -> Option<&WaitQueue> {
        None
    }

    /// The `POLL_` code with which `O_ASYNC` reports a notice of that queue's, if it does. The file
    /// may be borrowed.
    fn signal_reason(&self, events: Events) -> Option<u32> {
        events.contains(Events::READABLE).then_some(POLL_IN)
    }

    /// How many nanoseconds a transfer may wait before it fails with `EAGAIN`.
    fn timeout(&self, _direction: Direction) -> Option<u64> {
        None
    }

    /// For a read that is to do other than wait for its first byte.
    fn read_timing(&self) -> Option<ReadTiming> {
        None
    }

    /// How many bytes a read would give now, for `FIONREAD`.
    fn readable_bytes(&self) -> Result<usize> {
        Err(ENOTTY)
    }

    /// The lines that it adds to its file in `/proc/self/fdinfo`.
    fn details(&self) -> String {
        String::new()
    }

    /// Answers a request that is particular to this kind of file.
    fn ioctl(&self, _thread: &Thread, _request: u32, _argument: usize) -> Result<usize> {
        Err(ENOTTY)
    }
}

/// How long a read goes on gathering bytes, as a terminal's `VMIN` and `VTIME` say.
pub struct ReadTiming {
    pub minimum: usize,
    /// The longest wait after a byte or, with no minimum, for the first, in nanoseconds.
    pub timeout: Option<u64>,
}

/// An open file.
pub struct File {
    pub inode: Rc<Inode>,
    /// The mount through which it was opened, if a path led to it.
    pub(super) mount: OnceCell<Rc<super::Mount>>,
    /// The access mode and the status flags, as `F_GETFL` gives them.
    pub flags: Cell<u32>,
    pub position: Cell<u64>,
    sigio: OnceCell<Box<Sigio>>,
    ops: Box<dyn FileOps>,
}

impl File {
    pub fn new(inode: Rc<Inode>, ops: Box<dyn FileOps>, flags: u32) -> Rc<Self> {
        let flags = Cell::new(flags & !(O_CLOEXEC | O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC));
        let mount = OnceCell::new();
        Rc::new(Self { inode, mount, flags, position: Cell::new(0), sigio: OnceCell::new(), ops })
    }

    /// A file with no name, open both ways, that `/proc` shows as `anon_inode:{label}`.
    pub fn anonymous(label: &str, ops: impl FileOps, flags: u32) -> Rc<Self> {
        let inode = Inode::fresh(&SUPERBLOCKS.anonymous, 0o600, Opaque);
        inode.set_label(format!("anon_inode:{label}").as_bytes());
        Self::new(inode, Box::new(ops), flags | O_RDWR)
    }

    pub fn ops(&self) -> &dyn FileOps {
        &*self.ops
    }

    /// The file's own part, if it is a `T`.
    pub fn downcast<T: FileOps>(&self) -> Option<&T> {
        (self.ops() as &dyn Any).downcast_ref()
    }

    /// Who gets the file's signals, and which.
    pub fn sigio(self: &Rc<Self>) -> &Sigio {
        self.sigio.get_or_init(|| Sigio::new(self))
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.flags.get() & flag != 0
    }

    /// Whether the file was opened for `direction`.
    pub fn allows(&self, direction: Direction) -> bool {
        let only = if direction == Direction::Read { O_RDONLY } else { O_WRONLY };
        !self.has_flag(O_PATH) && [only, O_RDWR].contains(&(self.flags.get() & O_ACCMODE))
    }

    /// Reads without waiting, at `at` or else at the file's position, which then moves.
    pub fn try_read(&self, at: Option<u64>, sink: &mut dyn Sink) -> Result<usize> {
        let position = self.start(Direction::Read, at)?;
        self.ops.read(position, sink).inspect(|&count| self.advance(at, position, count))
    }

    /// Writes without waiting, at `at` or else at the file's position, which then moves.
    pub fn try_write(&self, at: Option<u64>, source: &mut dyn Source) -> Result<usize> {
        let mut position = self.start(Direction::Write, at)?;
        if self.has_flag(O_APPEND) {
            position = self.inode.size();
        }
        self.ops.write(position, source).inspect(|&count| self.advance(at, position, count))
    }

    /// Reads, waiting until there is something to read.
    pub async fn read(
        &self,
        thread: &Thread,
        at: Option<u64>,
        sink: &mut dyn Sink,
    ) -> Result<usize> {
        if let Some(timing) = self.ops.read_timing()
            && let Some(queue) = self.ops.queue()
            && at.is_none()
            && !self.has_flag(O_NONBLOCK)
        {
            return self.read_timed(thread, queue, timing, sink).await;
        }
        self.block(thread, Direction::Read, || self.try_read(at, sink)).await
    }

    /// Writes, waiting until all of `source` is written. A broken pipe raises `SIGPIPE`.
    pub async fn write(
        &self,
        thread: &Thread,
        at: Option<u64>,
        source: &mut dyn Source,
    ) -> Result<usize> {
        let mut written = 0;
        let attempt = || loop {
            let count = self.try_write(at, source)?;
            written += count;
            if source.remaining() == 0 || count == 0 || self.ops.is_seekable() {
                return Ok(());
            }
        };
        let outcome = thread.signal_if_broken(self.block(thread, Direction::Write, attempt).await);
        if written > 0 { Ok(written) } else { outcome.map(|()| 0) }
    }

    /// Repeats `attempt` while it fails with `EAGAIN`, as far as the file's flags and its
    /// timeout allow.
    pub async fn block<T>(
        &self,
        thread: &Thread,
        direction: Direction,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let Some(queue) = self.ops.queue().filter(|_| !self.has_flag(O_NONBLOCK)) else {
            return attempt();
        };
        let deadline = self.ops.timeout(direction).map(crate::time::after);
        match thread.block(queue, deadline, attempt).await {
            Err(ETIMEDOUT) if deadline.is_some() => Err(EAGAIN),
            Err(ERESTART_IF_ASKED) if deadline.is_some() => Err(EINTR),
            outcome => outcome,
        }
    }

    async fn read_timed(
        &self,
        thread: &Thread,
        queue: &WaitQueue,
        ReadTiming { minimum, timeout }: ReadTiming,
        sink: &mut dyn Sink,
    ) -> Result<usize> {
        let mut total = 0;
        loop {
            let deadline = timeout.filter(|_| total > 0 || minimum == 0).map(crate::time::after);
            match thread.block(queue, deadline, || self.try_read(None, sink)).await {
                Ok(count @ 1..) => total += count,
                Err(errno) if total == 0 && errno != ETIMEDOUT => return Err(errno),
                Ok(0) | Err(_) => return Ok(total),
            }
            if total >= minimum || sink.room() == 0 {
                return Ok(total);
            }
        }
    }

    fn start(&self, direction: Direction, at: Option<u64>) -> Result<u64> {
        ensure(at.is_none() || self.ops.is_seekable(), ESPIPE)?;
        ensure(self.allows(direction), EBADF)?;
        Ok(at.unwrap_or(self.position.get()))
    }

    fn advance(&self, at: Option<u64>, position: u64, count: usize) {
        if at.is_none() && count > 0 && self.ops.is_seekable() {
            self.position.set(position + count as u64);
        }
    }
}

impl Thread {
    /// Raises `SIGPIPE` if a write has found that nobody reads.
    pub fn signal_if_broken<T>(&self, outcome: Result<T>) -> Result<T> {
        if matches!(outcome, Err(EPIPE)) {
            self.signal(Info::from_process(SIGPIPE, SI_USER as i32, &self.process));
        }
        outcome
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if self.sigio.get().is_some() {
            super::leases::release(self);
        }
        super::open::closed(self);
    }
}
