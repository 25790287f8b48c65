//! timerfd: a timer whose expiries are read.

use crate::io::Sink;
use crate::prelude::*;
use crate::sched::{Events, WaitQueue, Watcher};
use crate::time::{Clock, Setting, Timer, adjust};
use crate::vfs::FileOps;

#[derive(Default)]
struct Expiries {
    count: Cell<u64>,
    /// The time of day has been set, and the next read is to say so.
    is_cancelled: Cell<bool>,
    queue: WaitQueue,
}

/// Cancels a timer when the time of day is set.
struct Canceller(Rc<Expiries>);

impl Watcher for Canceller {
    fn notice(self: Rc<Self>, _: Events) {
        self.0.is_cancelled.set(true);
        self.0.queue.notify(Events::READABLE);
    }
}

/// A timerfd's object.
pub struct TimerFd {
    timer: Rc<Timer>,
    expiries: Rc<Expiries>,
    canceller: Cell<Option<Rc<Canceller>>>,
}

impl TimerFd {
    pub fn new(clock: Clock) -> Self {
        let expiries = Rc::new(Expiries::default());
        let counted = expiries.clone();
        let timer = Timer::lazy(clock, move |more| {
            counted.count.update(|count| count.saturating_add(more));
            counted.queue.notify(Events::READABLE);
        });
        Self { timer, expiries, canceller: Cell::new(None) }
    }

    pub fn setting(&self) -> Setting<1> {
        self.timer.resume();
        self.timer.setting()
    }

    /// Sets the timer, forgetting unread expiries, and returns the setting that it had.
    pub fn set(&self, new: Setting<1>, flags: u32) -> Result<Setting<1>> {
        let old = self.timer.set(new, flags & TFD_TIMER_ABSTIME != 0)?;
        let cancels = flags & TFD_TIMER_CANCEL_ON_SET != 0 && self.timer.follows_time_of_day();
        let canceller = cancels.then(|| Rc::new(Canceller(self.expiries.clone())));
        canceller.iter().for_each(|it| adjust::STEPS.watch(Rc::<Canceller>::downgrade(it)));
        self.canceller.set(canceller);
        self.expiries.is_cancelled.set(false);
        self.expiries.count.set(0);
        self.timer.resume();
        Ok(old)
    }
}

impl FileOps for TimerFd {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        ensure(sink.room() >= size_of::<u64>(), EINVAL)?;
        ensure(!self.expiries.is_cancelled.take(), ECANCELED)?;
        self.timer.resume();
        ensure(self.expiries.count.get() > 0, EAGAIN)?;
        sink.put_some(self.expiries.count.take().as_bytes())
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(self.expiries.count.get() > 0 || self.expiries.is_cancelled.get())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.expiries.queue)
    }
}
