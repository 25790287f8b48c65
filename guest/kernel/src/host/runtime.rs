//! Runtimes: interpreters that read their orders from a descriptor, and the one that stands by.

use abi::message::ORDERS;

use super::launch::Launched;
use crate::io::{ByteQueue, File, Object, Sink};
use crate::prelude::*;
use crate::sched::{Events, WaitQueue};

frame::global! {
    static STANDBY: RefCell<Option<Runtime>> = RefCell::new(None);
}

/// A runtime that has no orders yet.
pub struct Runtime {
    pub launched: Launched,
    orders: Rc<Orders>,
}

#[derive(Default)]
struct Orders {
    bytes: RefCell<Option<ByteQueue>>,
    is_awaited: Cell<bool>,
    queue: WaitQueue,
}

impl Runtime {
    pub fn new(launched: Launched) -> Self {
        let orders = Rc::<Orders>::default();
        let file = File::anonymous("[orders]", orders.clone(), 0);
        launched.process.descriptors().replace(ORDERS, file, false);
        Self { launched, orders }
    }

    /// The standby, if there is one and it is still alive.
    pub fn take_standby() -> Option<Self> {
        STANDBY.take().filter(|runtime| !runtime.launched.process.is_exiting())
    }

    /// Whether it has asked for its orders. If not, the current task is woken when it does.
    pub fn is_waiting(&self) -> bool {
        self.orders.queue.enlist();
        self.orders.is_awaited.get()
    }

    /// Makes it the standby. Every restore of it is a copy, as a forked child is, so it loses the
    /// memory in which libraries keep what a child must not share.
    pub fn stand_by(self) {
        self.launched.process.memory().inspect(|memory| memory.wipe_as_for_fork());
        STANDBY.replace(Some(self));
    }

    pub fn give_orders(self, bytes: &[u8]) -> Launched {
        self.orders.bytes.borrow_mut().get_or_insert_default().push(bytes);
        self.orders.queue.notify(Events::READABLE);
        self.launched
    }
}

impl Object for Rc<Orders> {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        if let Some(bytes) = &mut *self.bytes.borrow_mut() {
            return bytes.drain_into(sink);
        }
        if !self.is_awaited.replace(true) {
            self.queue.notify(Events::empty());
        }
        Err(EAGAIN)
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(self.bytes.borrow().is_some())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}
