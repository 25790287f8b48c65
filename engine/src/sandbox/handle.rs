//! How other threads reach a sandbox that is busy.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use crate::TerminalSize;

/// Signals, resizes or cancels what a [`Sandbox`](crate::Sandbox) is running, from any thread.
///
/// What is asked while nothing runs applies to the next command. No method blocks.
#[derive(Clone, Debug)]
pub struct Handle {
    wishes: Arc<Mutex<Wishes>>,
    cancel: Arc<AtomicBool>,
    waker: Waker,
}

/// What has been asked of a command and not yet done. Like signals themselves, repeats merge.
#[derive(Debug, Default)]
pub(super) struct Wishes {
    pub signals: Vec<u8>,
    pub size: Option<TerminalSize>,
}

impl Handle {
    pub(super) fn new(waker: Waker) -> Self {
        Self { wishes: Arc::default(), cancel: Arc::default(), waker }
    }

    /// Sends a Linux signal to the command's process group.
    pub fn signal(&self, signal: u8) {
        self.ask(|wishes| {
            if !wishes.signals.contains(&signal) {
                wishes.signals.push(signal);
            }
        });
    }

    /// Changes the size of the command's terminal.
    pub fn resize(&self, size: TerminalSize) {
        self.ask(|wishes| wishes.size = Some(size));
    }

    /// Ends the command or copy, whatever the guest does. The sandbox can still be used afterwards.
    pub fn cancel(&self) {
        self.cancel.store(true, Ordering::Relaxed);
        self.waker.wake_by_ref();
    }

    fn ask(&self, change: impl FnOnce(&mut Wishes)) {
        change(&mut self.wishes());
        self.waker.wake_by_ref();
    }

    pub(super) fn take_cancel(&self) -> bool {
        self.cancel.swap(false, Ordering::Relaxed)
    }

    pub(super) fn take_wishes(&self) -> Wishes {
        std::mem::take(&mut self.wishes())
    }

    fn wishes(&self) -> MutexGuard<'_, Wishes> {
        self.wishes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
