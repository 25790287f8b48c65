//! How other threads reach a sandbox that is busy.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::{TerminalSize, lock};

/// Signals, resizes or cancels what a [`Sandbox`](crate::Sandbox) is running, from any thread.
///
/// What is asked while nothing runs applies to the next command. No method blocks.
#[derive(Clone, Debug, Default)]
pub struct Handle(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    requests: Mutex<Requests>,
    cancel: AtomicBool,
    /// Nobody wants any result, so every command from now on is cancelled.
    is_abandoned: AtomicBool,
    waker: Mutex<Option<Waker>>,
    watch: Mutex<Option<Watch>>,
}

#[derive(Clone)]
struct Watch {
    interval: Duration,
    /// Unset until there is a wait.
    due: Option<Instant>,
    wants_cancel: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("interval", &self.interval).finish_non_exhaustive()
    }
}

/// What has been asked of a command and not yet done. Like signals themselves, repeats merge.
#[derive(Debug, Default)]
pub(super) struct Requests {
    pub signals: Vec<u8>,
    pub size: Option<TerminalSize>,
}

impl Handle {
    /// Says whom to wake from now on. They must look for what was asked before.
    pub(crate) fn attach(&self, waker: Waker) {
        *lock(&self.0.waker) = Some(waker);
    }

    /// Sends a Linux signal to the command's process group.
    pub fn signal(&self, signal: u8) {
        self.ask(|requests| {
            if !requests.signals.contains(&signal) {
                requests.signals.push(signal);
            }
        });
    }

    /// Changes the size of the command's terminal.
    pub fn resize(&self, size: TerminalSize) {
        self.ask(|requests| requests.size = Some(size));
    }

    /// Ends the command or copy, whatever the guest does. The sandbox can still be used afterwards.
    pub fn cancel(&self) {
        self.0.cancel.store(true, Ordering::Relaxed);
        self.wake();
    }

    /// Has the thread that waits for the sandbox call `wants_cancel` about every `interval`, and
    /// [cancel](Self::cancel) if it says so. That suits an interpreter, which can look for Ctrl-C
    /// only on its own thread.
    pub fn watch(
        &self,
        interval: Duration,
        wants_cancel: impl Fn() -> bool + Send + Sync + 'static,
    ) {
        *lock(&self.0.watch) =
            Some(Watch { interval, due: None, wants_cancel: Arc::new(wants_cancel) });
    }

    /// The longest that a wait may take before the next [`check`](Self::check).
    pub(crate) fn check_interval(&self) -> Option<Duration> {
        lock(&self.0.watch).as_ref().map(|watch| watch.interval)
    }

    /// Asks the watch if that is due, and returns when it next is.
    pub(crate) fn check(&self) -> Option<Instant> {
        let mut guard = lock(&self.0.watch);
        let (watch, now) = (guard.as_mut()?, Instant::now());
        let was_due = watch.due.take_if(|due| *due <= now).is_some();
        watch.due = watch.due.or(now.checked_add(watch.interval));
        let (next, wants_cancel) = (watch.due, was_due.then(|| watch.wants_cancel.clone()));
        drop(guard);
        if wants_cancel.is_some_and(|wants_cancel| wants_cancel()) {
            self.cancel();
        }
        next
    }

    pub(crate) fn abandon(&self) {
        self.0.is_abandoned.store(true, Ordering::Relaxed);
        self.wake();
    }

    fn ask(&self, change: impl FnOnce(&mut Requests)) {
        change(&mut lock(&self.0.requests));
        self.wake();
    }

    fn wake(&self) {
        lock(&self.0.waker).iter().for_each(Waker::wake_by_ref);
    }

    pub(crate) fn take_cancel(&self) -> bool {
        self.0.cancel.swap(false, Ordering::Relaxed) || self.0.is_abandoned.load(Ordering::Relaxed)
    }

    pub(super) fn take_requests(&self) -> Requests {
        std::mem::take(&mut lock(&self.0.requests))
    }
}
