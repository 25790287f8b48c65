//! Runtimes: interpreters that read their orders from a descriptor, and the one that stands by.

use abi::message::ORDERS;

use super::launch::Launched;
use crate::fs::relied;
use crate::io::{ByteQueue, File, Object, Sink, Source};
use crate::prelude::*;
use crate::sched::{Events, WaitQueue};

/// The most bytes that a runtime can write to its orders.
const MAX_NAMES: usize = 1 << 20;

frame::global! {
    static STANDBY: RefCell<Option<Runtime>> = RefCell::new(None);
}

/// A runtime that has no orders yet.
pub struct Runtime {
    pub launched: Launched,
    orders: Rc<Orders>,
    /// The environment that a standby started with.
    env: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Orders {
    bytes: RefCell<Option<ByteQueue>>,
    /// What the runtime has written. Once it stands by, only the variables that it has read are left.
    names: RefCell<Vec<u8>>,
    is_awaited: Cell<bool>,
    queue: WaitQueue,
}

impl Runtime {
    pub fn new(launched: Launched) -> Self {
        let orders = Rc::<Orders>::default();
        let file = File::anonymous("[orders]", orders.clone(), 0);
        launched.process.descriptors().replace(ORDERS, file, false);
        Self { launched, orders, env: Vec::new() }
    }

    /// One that is to [stand by](Self::stand_by).
    pub fn for_standby(launched: Launched, env: Vec<Vec<u8>>) -> Self {
        relied::start_noting();
        Self { env, ..Self::new(launched) }
    }

    /// The standby, if it is still alive, and would find the same if it started now with `env`.
    pub fn take_standby(env: &[Vec<u8>]) -> Option<Self> {
        let suits =
            |runtime: &mut Self| relied::changed().is_none() && runtime.would_read_the_same(env);
        STANDBY.borrow_mut().take_if(suits).filter(|it| !it.launched.process.is_exiting())
    }

    fn would_read_the_same(&self, env: &[Vec<u8>]) -> bool {
        let names = self.orders.names.borrow();
        let was_read = |variable: &Vec<u8>| {
            let name = variable.split(|&byte| byte == b'=').next();
            names.split(|&byte| byte == 0).any(|it| Some(it) == name)
        };
        names.is_empty() || !env.iter().any(|it| !self.env.contains(it) && was_read(it))
    }

    /// Whether it has asked for its orders. If not, the current task is woken when it does.
    pub fn is_waiting(&self) -> bool {
        self.orders.queue.enlist();
        self.orders.is_awaited.get()
    }

    pub fn stand_by(self) {
        relied::stop_noting();
        let written = self.orders.names.take();
        for entry in written.split_inclusive(|&byte| byte == 0) {
            match entry {
                [b'=', path @ .., 0] => relied::leave_to_runtime(path),
                name => self.orders.names.borrow_mut().extend(name),
            }
        }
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

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        ensure(self.names.borrow().len() + source.remaining() <= MAX_NAMES, ENOSPC)?;
        let mut bytes = vec![0; source.remaining()];
        source.take(&mut bytes)?;
        self.names.borrow_mut().extend(&bytes);
        Ok(bytes.len())
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(self.bytes.borrow().is_some())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}
