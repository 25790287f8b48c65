//! Runtimes: interpreters that read their orders from a descriptor.

use abi::message::{ORDER_TO_FORK, ORDERS};

use super::launch::Launched;
use crate::io::{ByteQueue, Sink, Source};
use crate::prelude::*;
use crate::process::{self, Process};
use crate::sched::{self, Alarm, Events, WaitQueue};
use crate::vfs::{File, FileOps};

/// The most bytes that a runtime can write to its orders.
const MAX_WRITTEN: usize = 1 << 20;

/// How long a runtime gets to come to rest before it is copied, and how often that is looked at, in
/// nanoseconds.
const TIME_TO_REST: u64 = 200_000_000;
const LOOK_AGAIN: u64 = 200_000;

/// A runtime that has no orders yet.
#[derive(Clone)]
pub struct Runtime {
    pub launched: Launched,
    orders: Rc<Orders>,
}

/// A runtime shares this with its forks.
#[derive(Default)]
struct Orders {
    /// What each process has yet to read, by its id.
    unread: RefCell<Vec<(u32, ByteQueue)>>,
    written: RefCell<Vec<u8>>,
    is_awaited: Cell<bool>,
    /// The process that has yet to read an order to fork.
    must_fork: Cell<Option<u32>>,
    /// That order has not been answered.
    is_forking: Cell<bool>,
    /// The runtime itself has become a job.
    is_taken: Cell<bool>,
    queue: WaitQueue,
}

impl Runtime {
    pub fn new(launched: Launched) -> Self {
        let orders = Rc::<Orders>::default();
        let file = File::anonymous("[orders]", orders.clone(), 0);
        launched.process.descriptors().replace(ORDERS, file, false);
        Self { launched, orders }
    }

    /// Whether it has asked for its orders. If not, the current task is woken when it does.
    pub fn is_waiting(&self) -> bool {
        self.orders.queue.add_waiter();
        self.orders.is_awaited.get()
    }

    /// What it has written since the last call.
    pub fn take_written(&self) -> Vec<u8> {
        self.orders.written.take()
    }

    /// Gives orders to this runtime's process, or to a fork of it.
    pub fn give_orders(&self, reader: &Process, bytes: &[u8]) {
        self.orders.is_taken.update(|was| was || reader.pid == self.launched.process.pid);
        let mut queue = ByteQueue::default();
        queue.push(bytes);
        let mut unread = self.orders.unread.borrow_mut();
        unread.retain(|&(pid, _)| pid != reader.pid && process::find(pid).is_some());
        unread.push((reader.pid, queue));
        drop(unread);
        self.orders.queue.notify(Events::READABLE);
    }

    /// Has it fork. The child is made a process like those of jobs, and waits for its orders.
    pub async fn fork(&self) -> Option<Rc<Process>> {
        let (parent, orders) = (&self.launched.process, &self.orders);
        self.wait_until(|| !orders.is_forking.get()).await?;
        orders.is_forking.set(true);
        orders.must_fork.set(Some(parent.pid));
        orders.queue.notify(Events::READABLE);
        self.wait_until(|| !orders.written.borrow().is_empty()).await?;
        orders.is_forking.set(false);
        orders.queue.wake();
        let child = process::find(str::from_utf8(&self.take_written()).ok()?.parse().ok()?)?;
        child.become_independent().ok().map(|()| child)
    }

    /// Copies it with its threads and descriptors. The copy is otherwise like a [fork](Self::fork).
    pub async fn replicate(&self) -> Option<Rc<Process>> {
        let (original, deadline) = (&self.launched.process, crate::time::after(TIME_TO_REST));
        while !original.is_at_rest() && frame::clock::monotonic() < deadline {
            let task = Rc::downgrade(&sched::current());
            let _alarm = Alarm::set(crate::time::after(LOOK_AGAIN), task);
            sched::park().await;
        }
        // Another job may have given up on a copy meanwhile, and have taken the original.
        if !original.is_at_rest() || original.is_exiting() || self.orders.is_taken.get() {
            return None;
        }
        let descriptors = super::replica::copy(&original.descriptors()).ok()?;
        let copy = original.replicate(descriptors, crate::syscall::start).ok()?;
        copy.become_independent().ok().map(|()| copy)
    }

    /// Fails if the runtime ends first.
    async fn wait_until(&self, condition: impl Fn() -> bool) -> Option<()> {
        while !condition() {
            if self.launched.process.is_exiting() {
                return None;
            }
            self.launched.process.queue.add_waiter();
            self.orders.queue.wait().await;
        }
        Some(())
    }
}

fn reader() -> u32 {
    process::current().map_or(0, |thread| thread.process.pid)
}

impl FileOps for Rc<Orders> {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        let reader = reader();
        if self.must_fork.get() == Some(reader) {
            self.must_fork.set(None);
            return sink.put_some(ORDER_TO_FORK);
        }
        if let Some((_, bytes)) = self.unread.borrow_mut().iter_mut().find(|it| it.0 == reader) {
            return bytes.drain_into(sink);
        }
        if !self.is_awaited.replace(true) {
            self.queue.notify(Events::empty());
        }
        Err(EAGAIN)
    }

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        ensure(self.written.borrow().len() + source.remaining() <= MAX_WRITTEN, ENOSPC)?;
        let mut bytes = vec![0; source.remaining()];
        source.take(&mut bytes)?;
        self.written.borrow_mut().extend(&bytes);
        self.queue.wake();
        Ok(bytes.len())
    }

    fn poll(&self) -> Events {
        let has_orders = self.unread.borrow().iter().any(|&(pid, _)| pid == reader());
        Events::READABLE.when(has_orders || self.must_fork.get() == Some(reader()))
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}
