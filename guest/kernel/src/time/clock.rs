//! The clocks that a `clockid_t` can name.

use super::Timespec;
use crate::prelude::*;
use crate::process::{self, Process, Thread};

/// A source of time, in nanoseconds.
#[derive(Clone)]
pub enum Clock {
    Realtime,
    Monotonic,
    /// The CPU time of all of a process's threads.
    Process(Weak<Process>),
    /// The part of that which was spent outside the kernel.
    Program(Weak<Process>),
    Thread(Weak<Thread>),
}

impl Clock {
    /// The clock that `thread` means by `id`.
    pub fn named(thread: &Rc<Thread>, id: i32) -> Result<Self> {
        // A negative id holds the complement of a pid or tid above three bits of kind.
        const PER_THREAD: i32 = 4;
        let of_process = |process: &Rc<Process>| Self::Process(Rc::downgrade(process));
        let of_thread = |thread: &Rc<Thread>| Self::Thread(Rc::downgrade(thread));
        if id < 0 {
            ensure(id & 3 != 3, EINVAL)?;
            return match (thread.process.pid_meant(!(id >> 3) as u32), id & PER_THREAD != 0) {
                (0, false) => Some(of_process(&thread.process)),
                (0, true) => Some(of_thread(thread)),
                (pid, false) => process::find(pid).as_ref().map(of_process),
                (tid, true) => process::find_thread(tid).as_ref().map(of_thread),
            }
            .ok_or(EINVAL);
        }
        match id as u32 {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => {
                Ok(Self::Realtime)
            }
            CLOCK_MONOTONIC
            | CLOCK_MONOTONIC_RAW
            | CLOCK_MONOTONIC_COARSE
            | CLOCK_BOOTTIME
            | CLOCK_BOOTTIME_ALARM => Ok(Self::Monotonic),
            CLOCK_PROCESS_CPUTIME_ID => Ok(of_process(&thread.process)),
            CLOCK_THREAD_CPUTIME_ID => Ok(of_thread(thread)),
            _ => Err(EINVAL),
        }
    }

    /// The clock that measures a span which was asked of this one. Setting the time of day makes no
    /// span longer or shorter.
    pub fn for_spans(&self) -> &Self {
        if matches!(self, Self::Realtime) { &Self::Monotonic } else { self }
    }

    /// What the clock reads. That of a process or thread that has gone reads zero.
    pub fn now(&self) -> u64 {
        match self {
            Self::Realtime => frame::clock::realtime(),
            Self::Monotonic => frame::clock::monotonic(),
            Self::Process(process) => process.upgrade().map_or(0, |it| it.usage().total()),
            Self::Program(process) => process.upgrade().map_or(0, |it| it.usage().user),
            Self::Thread(thread) => thread.upgrade().map_or(0, |it| it.usage().total()),
        }
    }

    /// The earliest monotonic time at which this clock can read `time`.
    ///
    /// A CPU clock runs fastest when it has every CPU, so whoever waits on one wakes then,
    /// looks, and waits again. The wait is at least a millisecond, or an idle process whose timer
    /// is nearly due would keep the CPU busy.
    pub fn deadline(&self, time: u64) -> u64 {
        match self {
            Self::Monotonic => time,
            Self::Realtime => super::after(time.saturating_sub(self.now())),
            _ => {
                let least = time.saturating_sub(self.now()) / u64::from(frame::cpus::count());
                super::after(least.max(super::MILLISECOND))
            }
        }
    }
}

/// The time on some clock at which a thread's wait ends.
#[derive(Clone)]
pub struct Deadline {
    pub clock: Clock,
    pub time: u64,
}

impl Deadline {
    pub fn after(nanoseconds: u64) -> Self {
        Self { clock: Clock::Monotonic, time: super::after(nanoseconds) }
    }

    /// The one at `address`, unless that is null.
    pub fn read(thread: &Thread, clock: Clock, address: usize) -> Result<Option<Self>> {
        let time = thread.read_optional(address)?.map(Timespec::to_nanoseconds).transpose()?;
        Ok(time.map(|time| Self { clock, time }))
    }

    /// The monotonic time until which to [pause](Thread::pause). The running thread is also woken
    /// if the time of day is set, and must then ask again.
    pub fn watch(&self) -> u64 {
        if matches!(self.clock, Clock::Realtime) {
            super::adjust::STEPS.add_waiter();
        }
        self.clock.deadline(self.time)
    }
}
