//! Admits so many callers at once, and has the others wait in order.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::{Error, Handle, Result, lock};

pub struct Queue {
    places: usize,
    max_waiting: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    admitted: usize,
    /// Empty unless every place is taken. A waiter that is no longer here has been given one.
    waiting: VecDeque<Arc<Waiter>>,
}

struct Waiter(Thread);

impl Wake for Waiter {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Queue {
    pub fn new(places: usize, max_waiting: usize) -> Self {
        Self { places, max_waiting, state: Mutex::default() }
    }

    /// How many are admitted, and how many wait.
    pub fn counts(&self) -> (usize, usize) {
        let state = lock(&self.state);
        (state.admitted, state.waiting.len())
    }

    /// Takes a place, which the caller must [`leave`](Self::leave).
    pub fn enter(&self, patience: Option<Duration>, handle: &Handle) -> Result<()> {
        if handle.take_cancel() {
            return Err(Error::Cancelled);
        }
        let mut state = lock(&self.state);
        if state.admitted < self.places {
            state.admitted += 1;
            return Ok(());
        }
        if state.waiting.len() >= self.max_waiting {
            return Err(Error::Busy);
        }
        let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
        let waiter = Arc::new(Waiter(thread::current()));
        state.waiting.push_back(waiter.clone());
        handle.attach(waiter.clone().into());
        while let Some(index) = state.waiting.iter().position(|it| Arc::ptr_eq(it, &waiter)) {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let is_cancelled = handle.take_cancel();
            if is_cancelled || left == Some(Duration::ZERO) {
                state.waiting.remove(index);
                return Err(if is_cancelled { Error::Cancelled } else { Error::Busy });
            }
            drop(state);
            let pause = left.into_iter().chain(handle.check_interval()).min();
            pause.map_or_else(thread::park, thread::park_timeout);
            handle.check();
            state = lock(&self.state);
        }
        Ok(())
    }

    /// Hands a place to the first waiter, or frees it.
    pub fn leave(&self) {
        let mut state = lock(&self.state);
        match state.waiting.pop_front() {
            Some(waiter) => waiter.wake(),
            None => state.admitted -= 1,
        }
    }
}
