//! An open file: what `open`, `pipe` or `socket` makes, and what duplicated descriptors share.

use core::any::Any;

use super::{Sink, Source};
use crate::fs::{Inode, Volume};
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
/// is tried again when the [queue](Object::queue) is notified.
pub trait Object: Any {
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

    /// Where changes are reported. An object that never makes anyone wait has no queue.
    fn queue(&self) -> Option<&WaitQueue> {
        None
    }

    /// How many nanoseconds a transfer may wait before it fails with `EAGAIN`.
    fn patience(&self, _direction: Direction) -> Option<u64> {
        None
    }

    /// How many bytes a read would give now, for `FIONREAD`.
    fn readable_bytes(&self) -> Result<usize> {
        Err(ENOTTY)
    }

    /// Answers a request that is particular to this kind of object.
    fn ioctl(&self, _thread: &Thread, _request: u32, _argument: usize) -> Result<usize> {
        Err(ENOTTY)
    }
}

/// An open file.
pub struct File {
    pub inode: Rc<Inode>,
    /// The access mode and the status flags, as `F_GETFL` gives them.
    pub flags: Cell<u32>,
    pub position: Cell<u64>,
    /// What `F_SETOWN` was given.
    pub owner: Cell<i32>,
    object: Box<dyn Object>,
}

impl File {
    pub fn new(inode: Rc<Inode>, object: Box<dyn Object>, flags: u32) -> Rc<Self> {
        let flags = Cell::new(flags & !(O_CLOEXEC | O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC));
        Rc::new(Self { inode, flags, position: Cell::new(0), owner: Cell::new(0), object })
    }

    /// A file with no name, open both ways, that `/proc` shows as `anon_inode:{label}`.
    pub fn anonymous(label: &str, object: impl Object, flags: u32) -> Rc<Self> {
        let inode = Inode::anonymous(Volume::Anonymous, 0o600);
        inode.set_label(format!("anon_inode:{label}").as_bytes());
        Self::new(inode, Box::new(object), flags | O_RDWR)
    }

    pub fn object(&self) -> &dyn Object {
        &*self.object
    }

    /// The object, if it is a `T`.
    pub fn downcast<T: Object>(&self) -> Option<&T> {
        (self.object() as &dyn Any).downcast_ref()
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
        self.object.read(position, sink).inspect(|&count| self.advance(at, position, count))
    }

    /// Writes without waiting, at `at` or else at the file's position, which then moves.
    pub fn try_write(&self, at: Option<u64>, source: &mut dyn Source) -> Result<usize> {
        let mut position = self.start(Direction::Write, at)?;
        if self.has_flag(O_APPEND) {
            position = self.inode.size();
        }
        self.object.write(position, source).inspect(|&count| self.advance(at, position, count))
    }

    /// Reads, waiting until there is something to read.
    pub async fn read(
        &self,
        thread: &Thread,
        at: Option<u64>,
        sink: &mut dyn Sink,
    ) -> Result<usize> {
        if let Some(timing) = crate::tty::Timing::of(self).filter(|_| at.is_none()) {
            return timing.read(thread, sink).await;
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
            if source.remaining() == 0 || count == 0 || self.object.is_seekable() {
                return Ok(());
            }
        };
        let outcome = self.block(thread, Direction::Write, attempt).await;
        if outcome == Err(EPIPE) {
            thread.signal(Info::from_process(SIGPIPE, SI_USER as i32, &thread.process));
        }
        if written > 0 { Ok(written) } else { outcome.map(|()| 0) }
    }

    /// Repeats `attempt` while it fails with `EAGAIN`, as far as the file's flags and its
    /// object's patience allow.
    pub async fn block<T>(
        &self,
        thread: &Thread,
        direction: Direction,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let Some(queue) = self.object.queue().filter(|_| !self.has_flag(O_NONBLOCK)) else {
            return attempt();
        };
        let deadline = self.object.patience(direction).map(crate::time::after);
        match thread.block(queue, deadline, attempt).await {
            Err(ETIMEDOUT) if deadline.is_some() => Err(EAGAIN),
            Err(ERESTART_IF_ASKED) if deadline.is_some() => Err(EINTR),
            outcome => outcome,
        }
    }

    fn start(&self, direction: Direction, at: Option<u64>) -> Result<u64> {
        ensure(at.is_none() || self.object.is_seekable(), ESPIPE)?;
        ensure(self.allows(direction), EBADF)?;
        Ok(at.unwrap_or(self.position.get()))
    }

    fn advance(&self, at: Option<u64>, position: u64, count: usize) {
        if at.is_none() && count > 0 && self.object.is_seekable() {
            self.position.set(position + count as u64);
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        crate::fs::closed(self);
    }
}
