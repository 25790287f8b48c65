//! How other threads reach a sandbox that is busy.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use crate::{TerminalSize, lock};

/// Signals, resizes or cancels what a [`Sandbox`](crate::Sandbox) is running, from any thread.
///
/// What is asked while nothing runs applies to the next command. No method blocks.
#[derive(Clone, Debug, Default)]
pub struct Handle(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    wishes: Mutex<Wishes>,
    cancel: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

/// What has been asked of a command and not yet done. Like signals themselves, repeats merge.
#[derive(Debug, Default)]
pub(super) struct Wishes {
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
        self.0.cancel.store(true, Ordering::Relaxed);
        self.wake();
    }

    fn ask(&self, change: impl FnOnce(&mut Wishes)) {
        change(&mut lock(&self.0.wishes));
        self.wake();
    }

    fn wake(&self) {
        lock(&self.0.waker).iter().for_each(Waker::wake_by_ref);
    }

    pub(crate) fn take_cancel(&self) -> bool {
        self.0.cancel.swap(false, Ordering::Relaxed)
    }

    pub(super) fn take_wishes(&self) -> Wishes {
        std::mem::take(&mut lock(&self.0.wishes))
    }
}
