//! Work in a sandbox as a future, for any async runtime.
//!
//! A guest runs on the thread that calls it, so that must not be one of the runtime's.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread;

use crate::thread_pool::Work;
use crate::{Error, Handle, Result, lock};

/// The future of work that another thread does in a sandbox. The work starts whether or not this
/// is polled, and **dropping this cancels it**.
#[must_use = "dropping it cancels the work"]
pub struct Task<T> {
    slot: Arc<Mutex<Slot<T>>>,
    handle: Handle,
}

struct Slot<T> {
    is_finished: bool,
    outcome: Option<thread::Result<Result<T>>>,
    waker: Option<Waker>,
}

impl<T: Send + 'static> Task<T> {
    /// `handle` is that of the sandbox in which `work` is done. What it returns besides its result
    /// is dropped after the result has been handed over.
    pub(crate) fn new<Rest>(
        handle: Handle,
        work: impl FnOnce() -> (Result<T>, Rest) + Send + 'static,
    ) -> (Self, Work) {
        let slot = Arc::new(Mutex::new(Slot { is_finished: false, outcome: None, waker: None }));
        let task = Self { slot: slot.clone(), handle };
        let run = move || {
            let (outcome, _rest) = match catch_unwind(AssertUnwindSafe(work)) {
                Ok((result, rest)) => (Ok(result), Some(rest)),
                Err(panic) => (Err(panic), None),
            };
            let finished = Slot { is_finished: true, outcome: Some(outcome), waker: None };
            let waker = std::mem::replace(&mut *lock(&slot), finished).waker;
            waker.into_iter().for_each(Waker::wake);
        };
        (task, Box::new(run))
    }

    pub(crate) fn failed(error: Error) -> Self {
        let slot = Slot { is_finished: true, outcome: Some(Ok(Err(error))), waker: None };
        Self { slot: Arc::new(slot.into()), handle: Handle::default() }
    }

    /// Signals or resizes the work's command.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    /// A panic of the work goes on from here.
    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<T>> {
        let mut slot = lock(&self.slot);
        match slot.outcome.take() {
            Some(outcome) => Poll::Ready(outcome.unwrap_or_else(|panic| resume_unwind(panic))),
            None => {
                slot.waker = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        // Afterwards the VM may serve another sandbox, whose run a wake would slow down.
        if !lock(&self.slot).is_finished {
            self.handle.abandon();
        }
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unfinished_work_is_cancelled() {
        for is_finished in [false, true] {
            let handle = Handle::default();
            let (task, run) = Task::new(handle.clone(), || (Ok(()), ()));
            if is_finished {
                run();
            }
            drop(task);
            assert_eq!(handle.take_cancel(), !is_finished);
        }
    }
}
