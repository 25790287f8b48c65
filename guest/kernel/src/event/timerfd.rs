//! timerfd: a timer whose expiries are read.

use crate::io::Sink;
use crate::prelude::*;
use crate::sched::{Events, WaitQueue};
use crate::time::{Clock, Setting, Timer};
use crate::vfs::FileOps;

#[derive(Default)]
struct Expiries {
    count: Cell<u64>,
    queue: WaitQueue,
}

/// A timerfd's object.
pub struct TimerFd {
    timer: Rc<Timer>,
    expiries: Rc<Expiries>,
}

impl TimerFd {
    pub fn new(clock: Clock) -> Self {
        let expiries = Rc::new(Expiries::default());
        let counted = expiries.clone();
        let timer = Timer::lazy(clock, move |more| {
            counted.count.update(|count| count.saturating_add(more));
            counted.queue.notify(Events::READABLE);
        });
        Self { timer, expiries }
    }

    pub fn setting(&self) -> Setting<1> {
        self.timer.resume();
        self.timer.setting()
    }

    /// Sets the timer, forgetting unread expiries, and returns the setting that it had.
    pub fn set(&self, new: Setting<1>, is_absolute: bool) -> Result<Setting<1>> {
        let old = self.timer.set(new, is_absolute)?;
        self.expiries.count.set(0);
        self.timer.resume();
        Ok(old)
    }
}

impl FileOps for TimerFd {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        ensure(sink.room() >= size_of::<u64>(), EINVAL)?;
        self.timer.resume();
        ensure(self.expiries.count.get() > 0, EAGAIN)?;
        sink.put_some(self.expiries.count.take().as_bytes())
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(self.expiries.count.get() > 0)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.expiries.queue)
    }
}
