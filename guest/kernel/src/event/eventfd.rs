//! eventfd: a counter that can be waited for.

use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::sched::{Events, WaitQueue};
use crate::vfs::FileOps;

const MAX_COUNT: u64 = u64::MAX - 1;

/// An eventfd's object.
pub struct EventFd {
    count: Cell<u64>,
    /// Whether a read takes one, rather than all.
    is_semaphore: bool,
    queue: WaitQueue,
}

impl EventFd {
    pub fn new(count: u64, is_semaphore: bool) -> Self {
        Self { count: Cell::new(count), is_semaphore, queue: WaitQueue::default() }
    }

    /// Counts an event of the kernel's, which cannot wait, and so can take the count to an overflow.
    pub fn signal(&self) {
        self.count.update(|count| count.saturating_add(1));
        self.queue.notify(Events::READABLE);
    }

    /// Another counter, which starts where this one stands.
    pub fn duplicate(&self) -> Self {
        Self::new(self.count.get(), self.is_semaphore)
    }
}

impl FileOps for EventFd {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        ensure(sink.room() >= size_of::<u64>(), EINVAL)?;
        ensure(self.count.get() > 0, EAGAIN)?;
        let taken = if self.is_semaphore { 1 } else { self.count.get() };
        self.count.update(|count| count - taken);
        self.queue.notify(Events::WRITABLE);
        sink.put_some(taken.as_bytes())
    }

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        ensure(source.remaining() >= size_of::<u64>(), EINVAL)?;
        let mut added = 0u64;
        source.peek(added.as_mut_bytes())?;
        ensure(added <= MAX_COUNT, EINVAL)?;
        ensure(added <= MAX_COUNT.saturating_sub(self.count.get()), EAGAIN)?;
        source.take(added.as_mut_bytes())?;
        self.count.update(|count| count + added);
        self.queue.notify(Events::READABLE);
        Ok(size_of::<u64>())
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(self.count.get() > 0)
            | Events::WRITABLE.when(self.count.get() < MAX_COUNT)
            | Events::ERROR.when(self.count.get() > MAX_COUNT)
    }

    fn details(&self) -> String {
        format!("eventfd-count: {:16x}\n", self.count.get())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}
