//! Timers that expire once or at intervals: what `setitimer`, `timer_create` and `timerfd` share.

use super::{Clock, Time};
use crate::prelude::*;
use crate::sched::{Alarm, AlarmHandler, Events, Watcher};

/// The least time between two rings of one timer. Expiries in between are counted, not lost.
const LEAST_PERIOD: u64 = 200_000;

/// `struct itimerspec`, or `struct itimerval`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Setting<const UNIT: u64> {
    pub interval: Time<UNIT>,
    pub value: Time<UNIT>,
}

/// A timer on a clock.
pub struct Timer {
    clock: Clock,
    /// Told how many times the timer has expired since it was last told.
    on_expiry: Box<dyn Fn(u64)>,
    /// The next expiry, on the timer's own clock.
    next: Cell<Option<u64>>,
    interval: Cell<u64>,
    alarm: Cell<Option<Alarm>>,
    is_lazy: bool,
    is_absolute: Cell<bool>,
    watches_steps: Cell<bool>,
}

impl Timer {
    /// A timer that is not yet set.
    pub fn new(clock: Clock, on_expiry: impl Fn(u64) + 'static) -> Rc<Self> {
        Self::build(clock, Box::new(on_expiry), false)
    }

    /// The same, but after an expiry it is silent, and free, until it is [resumed](Self::resume).
    pub fn lazy(clock: Clock, on_expiry: impl Fn(u64) + 'static) -> Rc<Self> {
        Self::build(clock, Box::new(on_expiry), true)
    }

    fn build(clock: Clock, on_expiry: Box<dyn Fn(u64)>, is_lazy: bool) -> Rc<Self> {
        let (next, interval, alarm, is_absolute, watches_steps) = Default::default();
        Rc::new(Self {
            clock,
            on_expiry,
            next,
            interval,
            alarm,
            is_lazy,
            is_absolute,
            watches_steps,
        })
    }

    fn clock(&self) -> &Clock {
        if self.is_absolute.get() { &self.clock } else { self.clock.for_spans() }
    }

    /// Whether it is set to a time of day.
    pub fn follows_time_of_day(&self) -> bool {
        matches!(self.clock(), Clock::Realtime)
    }

    /// The time left and the interval.
    pub fn setting<const UNIT: u64>(&self) -> Setting<UNIT> {
        // Zero would read as "not set".
        let left =
            self.next.get().map_or(0, |next| next.saturating_sub(self.clock().now()).max(UNIT));
        Setting {
            interval: Time::from_nanoseconds(self.interval.get()),
            value: Time::from_nanoseconds(left),
        }
    }

    /// Sets the timer, or stops it if the value is zero. Returns the setting that it had.
    pub fn set<const UNIT: u64>(
        self: &Rc<Self>,
        new: Setting<UNIT>,
        is_absolute: bool,
    ) -> Result<Setting<UNIT>> {
        let (value, interval) = (new.value.to_nanoseconds()?, new.interval.to_nanoseconds()?);
        let old = self.setting();
        self.is_absolute.set(is_absolute);
        if self.follows_time_of_day() && !self.watches_steps.replace(true) {
            super::adjust::STEPS.watch(Rc::<Self>::downgrade(self));
        }
        let base = if is_absolute { 0 } else { self.clock().now() };
        self.next.set((value != 0).then(|| base.saturating_add(value)));
        self.interval.set(interval);
        self.arm(0);
        Ok(old)
    }

    /// Reports the expiries that are due, which may be before the alarm has rung, and waits for more.
    pub fn resume(self: &Rc<Self>) {
        self.catch_up();
        self.arm(0);
    }

    /// Reports the expiries that are due, and says whether there were any.
    fn catch_up(&self) -> bool {
        let now = self.clock().now();
        let Some(next) = self.next.get().filter(|&next| next <= now) else { return false };
        let interval = self.interval.get();
        let expiries = 1 + (now - next).checked_div(interval).unwrap_or(0);
        self.next
            .set((interval != 0).then(|| next.saturating_add(expiries.saturating_mul(interval))));
        (self.on_expiry)(expiries);
        true
    }

    fn arm(self: &Rc<Self>, not_before: u64) {
        let target = Rc::downgrade(self);
        let time = self.next.get().map(|next| self.clock().deadline(next).max(not_before));
        self.alarm.set(time.map(|time| Alarm::set(time, target)));
    }
}

impl AlarmHandler for Timer {
    fn ring(self: Rc<Self>) {
        if !(self.catch_up() && self.is_lazy) {
            self.arm(super::after(LEAST_PERIOD));
        }
    }
}

impl Watcher for Timer {
    /// The time of day has been set.
    fn notice(self: Rc<Self>, _: Events) {
        self.arm(0);
    }
}
