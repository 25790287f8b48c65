//! Wait queues: how tasks, and watchers such as epoll, learn that an object has changed.

use super::Task;
use crate::prelude::*;

bitflags::bitflags! {
    /// What can be done with a file now. The bits are those of `poll` and `epoll`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Events: u32 {
        const READABLE = POLLIN | POLLRDNORM;
        const URGENT = POLLPRI;
        const WRITABLE = POLLOUT | POLLWRNORM;
        const ERROR = POLLERR;
        const HUNG_UP = POLLHUP;
        const READ_HUNG_UP = POLLRDHUP;
        const _ = !0;
    }
}

impl Events {
    /// These events if `condition` holds, and otherwise none.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}

/// Hears of every change to an object for as long as it lives.
pub trait Watcher {
    /// `events` may have become true. The object may be borrowed: take note, and look later.
    fn notice(self: Rc<Self>, events: Events);
}

/// Those who wait for one object.
#[derive(Default)]
pub struct WaitQueue {
    sleepers: RefCell<Vec<Weak<Task>>>,
    watchers: RefCell<Vec<Weak<dyn Watcher>>>,
}

impl WaitQueue {
    /// Has the next change wake the current task.
    pub fn add_waiter(&self) {
        let task = Rc::downgrade(&super::current());
        let mut sleepers = self.sleepers.borrow_mut();
        if sleepers.len() == sleepers.capacity() {
            // A task that something else woke stays listed. Sweeping only before the list grows
            // keeps it short at a constant cost for each call.
            sleepers.retain(|sleeper| sleeper.strong_count() > 0);
            sleepers.sort_unstable_by_key(Weak::as_ptr);
            sleepers.dedup_by_key(|sleeper| sleeper.as_ptr());
            let survivors = sleepers.len();
            sleepers.reserve(survivors);
        }
        sleepers.push(task);
    }

    /// Sleeps until the next change, or less. Threads use [`Thread::block`], which heeds signals.
    ///
    /// [`Thread::block`]: crate::process::Thread::block
    pub async fn wait(&self) {
        self.add_waiter();
        super::park().await;
    }

    /// Tells `watcher` of every change until it is dropped.
    pub fn watch(&self, watcher: Weak<dyn Watcher>) {
        let mut watchers = self.watchers.borrow_mut();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.strong_count() > 0);
            let survivors = watchers.len();
            watchers.reserve(survivors);
        }
        watchers.push(watcher);
    }

    /// Reports a change of any kind.
    pub fn wake(&self) {
        self.notify(Events::all());
    }

    /// Reports that `events` may have become true.
    pub fn notify(&self, events: Events) {
        for task in self.sleepers.borrow_mut().drain(..).filter_map(|task| task.upgrade()) {
            task.wake();
        }
        for watcher in self.watchers.borrow().iter().filter_map(Weak::upgrade) {
            watcher.notice(events);
        }
    }
}
