//! Reading and setting clocks, sleeping, and timers that raise signals.

use crate::prelude::*;
use crate::process::{self, Notification, Thread};
use crate::time::adjust::{self, Adjustment};
use crate::time::{Clock, Deadline, SECOND, Setting, Timespec, Timeval};

/// The start of `struct sigevent`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct Event {
    pub value: u64,
    pub signal: u32,
    pub kind: u32,
    tid: u32,
    _rest: u32,
}

pub fn clock_gettime(thread: &Rc<Thread>, clock: i32, address: usize) -> Result {
    thread.write(address, &Timespec::from_nanoseconds(Clock::named(thread, clock)?.now()))
}

pub fn clock_getres(thread: &Rc<Thread>, clock: i32, address: usize) -> Result {
    Clock::named(thread, clock)
        .and_then(|_| thread.write_optional(address, &Timespec::from_nanoseconds(1)))
}

/// No clock but the time of day can be set.
pub fn clock_settime(thread: &Thread, clock: u32, address: usize) -> Result {
    ensure(clock == CLOCK_REALTIME, EINVAL)?;
    let time = thread.read::<Timespec>(address)?.to_nanoseconds()?;
    ensure_may_set_time(thread).and_then(|()| adjust::set_time_of_day(time))
}

pub fn settimeofday(thread: &Thread, address: usize, zone: usize) -> Result {
    let time = thread.read_optional(address)?.map(Timeval::to_nanoseconds).transpose()?;
    let is_utc = thread.read_optional::<[u32; 2]>(zone)?.is_none_or(|zone| zone == [0; 2]);
    ensure_may_set_time(thread).and(ensure(is_utc, EINVAL))?;
    time.map_or(Ok(()), adjust::set_time_of_day)
}

pub fn clock_adjtime(thread: &Rc<Thread>, clock: i32, address: usize) -> Result<u32> {
    let mut adjustment: Adjustment = thread.read(address)?;
    Clock::named(thread, clock)?;
    ensure(clock == CLOCK_REALTIME as i32, EOPNOTSUPP)?;
    if adjustment.changes_anything() {
        ensure_may_set_time(thread)?;
    }
    let state = adjustment.apply()?;
    thread.write(address, &adjustment).map(|()| state)
}

fn ensure_may_set_time(thread: &Thread) -> Result {
    ensure(thread.process.credentials().can(CAP_SYS_TIME), EPERM)
}

pub fn gettimeofday(thread: &Thread, time: usize, zone: usize) -> Result {
    thread
        .write_optional(time, &Timeval::now())
        .and_then(|()| thread.write_optional(zone, &[0u32; 2]))
}

pub fn time(thread: &Thread, address: usize) -> Result<i64> {
    let seconds = Timespec::now().seconds;
    thread.write_optional(address, &seconds).map(|()| seconds)
}

pub async fn sleep(
    thread: &Rc<Thread>,
    clock: i32,
    flags: u32,
    request: usize,
    left: usize,
) -> Result {
    ensure(clock != CLOCK_THREAD_CPUTIME_ID as i32, EOPNOTSUPP)?;
    let (clock, is_absolute) = (Clock::named(thread, clock)?, flags & TIMER_ABSTIME != 0);
    ensure(!matches!(clock, Clock::Thread(_)), EINVAL)?;
    let time = thread.read::<Timespec>(request)?.to_nanoseconds()?;
    let end = match clock.for_spans() {
        _ if is_absolute => Deadline { clock, time },
        clock => Deadline { clock: clock.clone(), time: time.saturating_add(clock.now()) },
    };
    while end.clock.now() < end.time {
        if thread.pause(Some(end.watch())).await == Err(ERESTART_IF_ASKED) {
            let rest = Timespec::from_nanoseconds(end.time.saturating_sub(end.clock.now()));
            return thread
                .write_optional(if is_absolute { 0 } else { left }, &rest)
                .and(Err(EINTR));
        }
    }
    Ok(())
}

pub fn alarm(thread: &Thread, seconds: u32) -> Result<u64> {
    let new =
        Setting { value: Timespec { seconds: seconds.into(), fraction: 0 }, ..Setting::default() };
    let left =
        thread.process.interval_timer(ITIMER_REAL)?.set(new, false)?.value.to_nanoseconds()?;
    // To the nearest second, but never zero for an alarm that was pending.
    Ok(if left == 0 { 0 } else { (left.saturating_add(SECOND / 2) / SECOND).max(1) })
}

pub fn getitimer(thread: &Thread, which: u32, address: usize) -> Result {
    thread.write(address, &thread.process.interval_timer(which)?.setting::<1000>())
}

pub fn setitimer(thread: &Thread, which: u32, new: usize, old: usize) -> Result {
    let new = thread.read_optional::<Setting<1000>>(new)?.unwrap_or_default();
    thread.write_optional(old, &thread.process.interval_timer(which)?.set(new, false)?)
}

pub fn timer_create(thread: &Rc<Thread>, clock: i32, event: usize, address: usize) -> Result {
    let notification = match thread.read_optional::<Event>(event)? {
        None => Notification { signal: SIGALRM, value: None, thread: None },
        Some(Event { kind: SIGEV_NONE, .. }) => {
            Notification { signal: 0, value: None, thread: None }
        }
        Some(Event { value, signal, kind, tid, .. }) => {
            ensure(
                (1..=crate::signal::LAST).contains(&signal)
                    && matches!(kind, SIGEV_SIGNAL | SIGEV_THREAD | SIGEV_THREAD_ID),
                EINVAL,
            )?;
            let own = || {
                process::find_thread(thread.process.pid_meant(tid))
                    .filter(|it| Rc::ptr_eq(&it.process, &thread.process))
                    .ok_or(EINVAL)
            };
            Notification {
                signal,
                value: Some(value),
                thread: (kind == SIGEV_THREAD_ID)
                    .then(own)
                    .transpose()?
                    .as_ref()
                    .map(Rc::downgrade),
            }
        }
    };
    let id = thread.process.create_timer(Clock::named(thread, clock)?, notification)?;
    thread.write(address, &id).or_else(|errno| timer_delete(thread, id).and(Err(errno)))
}

pub fn timer_settime(thread: &Thread, id: i32, flags: u32, new: usize, old: usize) -> Result {
    let new = thread.read_optional::<Setting<1>>(new)?.ok_or(EINVAL)?;
    thread.write_optional(
        old,
        &thread.process.timers.created(id)?.0.set(new, flags & TIMER_ABSTIME != 0)?,
    )
}

pub fn timer_gettime(thread: &Thread, id: i32, address: usize) -> Result {
    thread.write(address, &thread.process.timers.created(id)?.0.setting::<1>())
}

pub fn timer_getoverrun(thread: &Thread, id: i32) -> Result<u64> {
    Ok(thread.process.timers.created(id)?.1.min(i32::MAX as u64))
}

pub fn timer_delete(thread: &Thread, id: i32) -> Result {
    thread.process.timers.delete(id)
}
