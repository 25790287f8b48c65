//! A process's timers that raise signals: `setitimer`'s, `timer_create`'s and the limit on CPU time.

use super::{Limit, Process, Resource, Thread};
use crate::prelude::*;
use crate::signal::Info;
use crate::time::{Clock, SECOND, Setting, Timer, Timespec};

/// What a timer of `timer_create` does when it expires.
pub struct Notification {
    /// Zero for nothing.
    pub signal: u32,
    /// What the signal carries. The timer's id, if none is given.
    pub value: Option<u64>,
    /// The thread to signal, instead of the process.
    pub thread: Option<Weak<Thread>>,
}

struct Created {
    timer: Rc<Timer>,
    /// The expiries that the last signal stands for, beyond the first.
    overruns: Rc<Cell<u64>>,
}

/// The timers of one process.
#[derive(Default)]
pub struct Timers {
    interval: RefCell<[Option<Rc<Timer>>; 3]>,
    created: RefCell<BTreeMap<i32, Created>>,
    next_id: Cell<i32>,
    cpu_limit: RefCell<Option<Rc<Timer>>>,
}

impl Timers {
    /// The timer `id`, and the overruns of its last signal.
    pub fn created(&self, id: i32) -> Result<(Rc<Timer>, u64)> {
        self.created.borrow().get(&id).map(|it| (it.timer.clone(), it.overruns.get())).ok_or(EINVAL)
    }

    pub fn delete(&self, id: i32) -> Result {
        self.created.borrow_mut().remove(&id).map(drop).ok_or(EINVAL)
    }

    pub(super) fn delete_created(&self) {
        self.created.take();
    }

    pub(super) fn stop_all(&self) {
        self.delete_created();
        self.interval.take();
        self.cpu_limit.take();
    }
}

impl Process {
    /// The timer with this `ITIMER_` number.
    pub fn interval_timer(self: &Rc<Self>, which: u32) -> Result<Rc<Timer>> {
        let process = Rc::downgrade(self);
        let (clock, signal) = match which {
            ITIMER_REAL => (Clock::Monotonic, SIGALRM),
            ITIMER_VIRTUAL => (Clock::Program(process.clone()), SIGVTALRM),
            ITIMER_PROF => (Clock::Process(process.clone()), SIGPROF),
            _ => return Err(EINVAL),
        };
        let on_expiry =
            move |_| drop(process.upgrade().inspect(|it| it.signal(Info::from_kernel(signal))));
        let mut timers = self.timers.interval.borrow_mut();
        Ok(timers[which as usize].get_or_insert_with(|| Timer::new(clock, on_expiry)).clone())
    }

    /// Makes a timer and returns its id.
    pub fn create_timer(self: &Rc<Self>, clock: Clock, notification: Notification) -> Result<i32> {
        let id = self.timers.next_id.get();
        self.timers.next_id.set(id.checked_add(1).ok_or(EAGAIN)?);
        let overruns = Rc::new(Cell::new(0));
        let (process, count) = (Rc::downgrade(self), overruns.clone());
        let Notification { signal, value, thread } = notification;
        let on_expiry = move |expiries: u64| {
            let Some(process) = process.upgrade().filter(|_| signal != 0) else { return };
            let thread = thread.as_ref().and_then(Weak::upgrade);
            // One signal of a timer is pending at most, and counts the expiries that it missed.
            let pending =
                thread.as_ref().map_or(&process.signals.pending, |thread| &thread.signals.pending);
            let missed = pending.withdraw_timer(id).map_or(0, |_| count.get() + 1);
            count.set(missed + expiries - 1);
            let info = Info::from_timer(signal, id, count.get(), value.unwrap_or(id as u64));
            thread.map_or_else(|| process.signal(info), |thread| thread.signal(info));
        };
        self.timers
            .created
            .borrow_mut()
            .insert(id, Created { timer: Timer::new(clock, on_expiry), overruns });
        Ok(id)
    }

    /// Raises `SIGXCPU` each second from the soft limit on, and kills at the hard one.
    pub(super) fn enforce_cpu_limit(self: &Rc<Self>) {
        let (seconds, process) = (self.limit(Resource::CpuTime), Rc::downgrade(self));
        let timer = (seconds != Limit::NONE).then(|| {
            Timer::new(Clock::Process(process.clone()), move |_| {
                let Some(process) = process.upgrade() else { return };
                let is_over = process
                    .limits(RLIMIT_CPU)
                    .is_ok_and(|limit| process.usage().total() / SECOND >= limit.hard);
                process.signal(Info::from_kernel(if is_over { SIGKILL } else { SIGXCPU }));
            })
        });
        let value = Timespec::from_nanoseconds(seconds.max(1).saturating_mul(SECOND));
        let setting = Setting { interval: Timespec::from_nanoseconds(SECOND), value };
        self.timers.cpu_limit.replace(timer.filter(|timer| timer.set(setting, true).is_ok()));
    }
}
