//! Work in a sandbox as a future, for any async runtime.
//!
//! A guest runs on the thread that calls it, so that must not be one of the runtime's.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::thread;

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

/// Work, and the handing over of its result.
type Errand = Box<dyn FnOnce() + Send>;

impl<T: Send + 'static> Task<T> {
    /// `handle` is that of the sandbox in which `work` is done. What it returns besides its result
    /// is dropped after the result has been handed over.
    pub(crate) fn new<Rest>(
        handle: Handle,
        work: impl FnOnce() -> (Result<T>, Rest) + Send + 'static,
    ) -> (Self, Errand) {
        let slot = Arc::new(Mutex::new(Slot { is_finished: false, outcome: None, waker: None }));
        let task = Self { slot: slot.clone(), handle };
        let errand = move || {
            let (outcome, _rest) = match catch_unwind(AssertUnwindSafe(work)) {
                Ok((result, rest)) => (Ok(result), Some(rest)),
                Err(panic) => (Err(panic), None),
            };
            let finished = Slot { is_finished: true, outcome: Some(outcome), waker: None };
            let waker = std::mem::replace(&mut *lock(&slot), finished).waker;
            waker.into_iter().for_each(Waker::wake);
        };
        (task, Box::new(errand))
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

/// Up to so many threads that do errands in order, and end when this is dropped. They are kept,
/// since a VM is quickest on the thread that ran it last.
pub(crate) struct Crew {
    size: usize,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    threads: usize,
    /// The last to finish stands last.
    idle: Vec<SyncSender<Errand>>,
    waiting: VecDeque<Errand>,
}

impl Crew {
    pub fn new(size: usize) -> Self {
        Self { size, state: Arc::default() }
    }

    pub fn waiting(&self) -> usize {
        lock(&self.state).waiting.len()
    }

    pub fn assign(&self, errand: Errand, max_waiting: usize) -> Result<()> {
        let mut state = lock(&self.state);
        if let Some(thread) = state.idle.pop() {
            // It is waiting for just this.
            let _ = thread.send(errand);
        } else if state.threads < self.size {
            let crew = Arc::downgrade(&self.state);
            let thread = thread::Builder::new().name("thawbox-task".into());
            thread.spawn(move || serve(errand, &crew)).map_err(Error::system("start a thread"))?;
            state.threads += 1;
        } else if state.waiting.len() < max_waiting {
            state.waiting.push_back(errand);
        } else {
            return Err(Error::Busy);
        }
        Ok(())
    }
}

fn serve(first: Errand, crew: &Weak<Mutex<State>>) {
    let next = || {
        let (sender, assigned) = mpsc::sync_channel(1);
        {
            let crew = crew.upgrade()?;
            let mut state = lock(&crew);
            if let Some(errand) = state.waiting.pop_front() {
                return Some(errand);
            }
            state.idle.push(sender);
        }
        assigned.recv().ok()
    };
    [first].into_iter().chain(std::iter::from_fn(next)).for_each(|errand| errand());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unfinished_work_is_cancelled() {
        for is_finished in [false, true] {
            let handle = Handle::default();
            let (task, errand) = Task::new(handle.clone(), || (Ok(()), ()));
            if is_finished {
                errand();
            }
            drop(task);
            assert_eq!(handle.take_cancel(), !is_finished);
        }
    }
}
