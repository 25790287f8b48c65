//! Stopping a running guest, from a timer or from another thread, with no signal handler.
//!
//! The thread blocks a signal and KVM unblocks it only while the guest runs. So the signal ends
//! the run, or the next one, and stays pending until it is collected here.
#![allow(unsafe_code, reason = "signal masks and thread-directed timers have no safe wrapper")]

use std::cell::Cell;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Wake;
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::check;

/// Ignored by default, so that a stray one harms no process.
pub(crate) const SIGNAL: libc::c_int = libc::SIGURG;

/// The end that other threads hold, as a [`Waker`](std::task::Waker).
#[derive(Default)]
pub struct Kicker(Mutex<Target>);

#[derive(Default)]
struct Target {
    /// The thread that is running the guest, with the signal blocked.
    thread: Option<libc::pid_t>,
    is_woken: bool,
    /// It has been sent the signal.
    is_signalled: bool,
}

impl Target {
    /// The lock around this keeps the thread from leaving meanwhile.
    fn signal(&mut self) {
        self.thread.into_iter().for_each(signal_thread);
        self.is_signalled |= self.thread.is_some();
    }
}

impl Kicker {
    fn target(&self) -> MutexGuard<'_, Target> {
        crate::lock(&self.0)
    }

    /// Ends the thread's present or next run or sleep, without counting as a [wake](Kickable::take_wake).
    /// It does nothing unless the thread is [`Kickable`].
    pub fn nudge(&self) {
        self.target().signal();
    }
}

impl Wake for Kicker {
    fn wake(self: Arc<Self>) {
        let mut target = self.target();
        if !mem::replace(&mut target.is_woken, true) {
            target.signal();
        }
    }
}

pub(crate) fn this_thread() -> libc::pid_t {
    rustix::thread::gettid().as_raw_nonzero().get()
}

pub(crate) fn signal_thread(thread: libc::pid_t) {
    // SAFETY: it takes no pointers.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, SIGNAL) };
}

/// The calling thread, ready to be kicked. Dropping this leaves the thread as it was, but for a timer
/// that is not set.
pub struct Kickable {
    kicker: Arc<Kicker>,
    thread: libc::pid_t,
    old_mask: libc::sigset_t,
    timer: Option<Timer>,
    alarm: Option<Instant>,
    /// Of all the alarms that have been set.
    earliest_alarm: Option<Instant>,
    not_send: PhantomData<*const ()>,
}

fn only_signal() -> libc::sigset_t {
    // SAFETY: zeros are an empty set, and the signal is a valid one.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, SIGNAL);
        set
    }
}

fn timespec(duration: Duration) -> libc::timespec {
    libc::timespec { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos().into() }
}

fn time_to(instant: Instant) -> Duration {
    instant.saturating_duration_since(Instant::now())
}

impl Kickable {
    /// Blocks the signal, and has `kicker` send it to this thread.
    pub fn new(kicker: &Arc<Kicker>) -> Self {
        let mut old_mask = only_signal();
        // SAFETY: both sets are valid, and then the call cannot fail.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &only_signal(), &mut old_mask) };
        let thread = this_thread();
        kicker.target().thread = Some(thread);
        let (timer, alarm, not_send) = (None, None, PhantomData);
        Self {
            kicker: kicker.clone(),
            thread,
            old_mask,
            timer,
            alarm,
            earliest_alarm: None,
            not_send,
        }
    }

    /// The mask for KVM: what the thread had blocked, but for the kick.
    pub fn guest_mask(&self) -> u64 {
        // SAFETY: a set begins with the kernel's 64 bits.
        let mask = unsafe { ptr::from_ref(&self.old_mask).cast::<u64>().read() };
        mask & !(1 << (SIGNAL - 1))
    }

    /// Whether another thread has asked for a stop since this last said so.
    pub fn take_wake(&self) -> bool {
        mem::take(&mut self.kicker.target().is_woken)
    }

    /// Has the thread kicked at `when`, in place of any earlier setting.
    pub fn set_alarm(&mut self, when: Option<Instant>) -> io::Result<()> {
        // A setting that has passed is made again: its kick may have been collected with another,
        // and the guest would then run with no timer at all.
        let is_ahead = || when.is_none_or(|when| Instant::now() < when);
        if mem::replace(&mut self.alarm, when) == when && is_ahead() {
            return Ok(());
        }
        self.earliest_alarm = self.earliest_alarm.into_iter().chain(when).min();
        let timer = self.timer.take().map_or_else(|| Timer::of(self.thread), Ok)?;
        self.timer.insert(timer).set(when)
    }

    /// Takes the pending kicks, which would end every run at once.
    pub fn collect(&self) {
        while take_signal(Some(Duration::ZERO)) {}
    }

    /// Lets the signal through for the length of `wait`, as [Landlock](crate::landlock) needs of
    /// every thread. A kick that is pending, or comes meanwhile, is lost.
    pub fn unblocked<T>(&self, wait: impl FnOnce() -> T) -> T {
        // SAFETY: the set is valid, and then the call cannot fail.
        let change = |how| unsafe { libc::pthread_sigmask(how, &only_signal(), ptr::null_mut()) };
        change(libc::SIG_UNBLOCK);
        let outcome = wait();
        change(libc::SIG_BLOCK);
        outcome
    }

    /// Sleeps until a kick or `until`, or until one of `writable` is. Says whether one is.
    pub fn sleep(&self, until: Option<Instant>, writable: &[BorrowedFd]) -> io::Result<bool> {
        if writable.is_empty() {
            take_signal(until.map(time_to));
            return Ok(false);
        }
        // SAFETY: the set is valid.
        let signals = check(unsafe { libc::signalfd(-1, &only_signal(), libc::SFD_CLOEXEC) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let signals = unsafe { OwnedFd::from_raw_fd(signals) };
        let mut watched = vec![PollFd::from_borrowed_fd(signals.as_fd(), PollFlags::IN)];
        watched.extend(writable.iter().map(|&fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT)));
        let timeout = until.and_then(|until| Timespec::try_from(time_to(until)).ok());
        match rustix::event::poll(&mut watched, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => self.collect(),
            Err(cause) => return Err(cause.into()),
        }
        Ok(watched[1..].iter().any(|fd| !fd.revents().is_empty()))
    }
}

impl Drop for Kickable {
    fn drop(&mut self) {
        let mut target = self.kicker.target();
        let is_signalled = mem::take(&mut target.is_signalled);
        target.thread = None;
        drop(target);
        if let Some(timer) = self.timer.take().filter(|timer| timer.set(None).is_ok()) {
            // A thread that is ending has no use for it.
            let _ = SPARE_TIMER.try_with(|spare| spare.set(Some(timer)));
        }
        if is_signalled || self.earliest_alarm.is_some_and(|it| it <= Instant::now()) {
            self.collect();
        }
        // SAFETY: the set is the one that this thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.old_mask, ptr::null_mut()) };
    }
}

/// Calls `work` with every signal blocked that can be.
pub fn without_signals(work: impl FnOnce()) {
    let [mut all, mut old_mask] = [only_signal(); 2];
    // SAFETY: both sets are valid, and then the calls cannot fail.
    unsafe {
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old_mask);
    }
    work();
    // SAFETY: the set is the one that this thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &old_mask, ptr::null_mut()) };
}

/// Sends the signal to one thread.
struct Timer {
    id: libc::timer_t,
    thread: libc::pid_t,
}

thread_local! {
    /// Making one and deleting it takes several times as long as setting it.
    static SPARE_TIMER: Cell<Option<Timer>> = const { Cell::new(None) };
}

impl Timer {
    /// One for the calling thread, whose id this is. A forked process has none of its parent's.
    fn of(thread: libc::pid_t) -> io::Result<Self> {
        let spare = SPARE_TIMER.try_with(Cell::take).ok().flatten();
        if let Some(timer) = spare.filter(|timer| timer.thread == thread) {
            return Ok(timer);
        }
        // SAFETY: zeros are a valid event.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = SIGNAL;
        event.sigev_notify_thread_id = thread;
        let mut id = ptr::null_mut();
        // SAFETY: both pointers are valid for the call.
        check(unsafe { libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut id) })?;
        Ok(Self { id, thread })
    }

    fn set(&self, when: Option<Instant>) -> io::Result<()> {
        // A time of zero disarms.
        let wait = when.map_or(Duration::ZERO, |when| time_to(when).max(Duration::from_nanos(1)));
        let setting =
            libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(wait) };
        // SAFETY: the timer is alive, and the setting is valid.
        check(unsafe { libc::timer_settime(self.id, 0, &setting, ptr::null_mut()) }).map(drop)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.thread == this_thread() {
            // SAFETY: the timer is this process's, and is not used again.
            unsafe { libc::timer_delete(self.id) };
        }
    }
}

fn take_signal(timeout: Option<Duration>) -> bool {
    let timeout = timeout.map(timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the set and the timeout are valid, and no details are asked for.
    unsafe { libc::sigtimedwait(&only_signal(), ptr::null_mut(), timeout) == SIGNAL }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_next_use_gets_the_same_timer_and_none_of_its_alarms() {
        let alarm = |delay| {
            let mut thread = Kickable::new(&Arc::default());
            thread.set_alarm(Some(Instant::now() + delay)).unwrap();
            thread.timer.as_ref().map(|timer| timer.id)
        };
        assert_eq!(alarm(Duration::ZERO), alarm(Duration::from_millis(5)));
        let _thread = Kickable::new(&Arc::default());
        assert!(!take_signal(Some(Duration::from_millis(20))));
    }

    #[test]
    fn an_alarm_whose_kick_was_collected_kicks_again() {
        let (mut thread, when) = (Kickable::new(&Arc::default()), Some(Instant::now()));
        for _ in 0..2 {
            thread.set_alarm(when).unwrap();
            assert!(take_signal(Some(Duration::from_secs(30))));
        }
    }
}
