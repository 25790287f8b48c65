//! The pages that a prefetch is reading at this moment, and who waits for them.
//!
//! A second read of such a page would queue behind the first, so a fault on it is left waiting.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex};
use std::time::Instant;

use crate::lock;

/// A fault that has yet to be answered.
#[derive(Clone, Copy)]
pub struct Waiter {
    pub page: u32,
    pub since: Instant,
}

#[derive(Default)]
pub struct Flight {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    coming: HashSet<u32>,
    waiters: Vec<Waiter>,
    is_under_way: bool,
    is_cancelled: bool,
}

impl Flight {
    /// Promises a later [`land`](Self::land) of `pages`, and an [`end`](Self::end).
    pub fn expect(&self, pages: &[u32]) {
        let mut state = lock(&self.state);
        state.is_under_way = true;
        state.coming.extend(pages);
    }

    /// Returns the faults that were waiting for `pages`.
    pub fn land(&self, pages: &[u32]) -> Vec<Waiter> {
        let State { coming, waiters, .. } = &mut *lock(&self.state);
        pages.iter().for_each(|page| _ = coming.remove(page));
        self.changed.notify_all();
        waiters.extract_if(.., |waiter| !coming.contains(&waiter.page)).collect()
    }

    /// No more pages will come. Returns the faults that were still waiting.
    pub fn end(&self) -> Vec<Waiter> {
        let mut state = lock(&self.state);
        (state.coming, state.is_under_way) = Default::default();
        self.changed.notify_all();
        std::mem::take(&mut state.waiters)
    }

    /// Takes charge of a fault if its page is coming.
    pub fn defer(&self, waiter: Waiter) -> bool {
        let mut state = lock(&self.state);
        let is_coming = state.coming.contains(&waiter.page);
        state.waiters.extend(is_coming.then_some(waiter));
        is_coming
    }

    pub fn drop_coming(&self, pages: &mut Vec<u32>) {
        let state = lock(&self.state);
        pages.retain(|page| !state.coming.contains(page));
    }

    pub fn wait_for(&self, pages: &[u32]) {
        let any_is_coming = |it: &mut State| pages.iter().any(|page| it.coming.contains(page));
        drop(self.changed.wait_while(lock(&self.state), any_is_coming));
    }

    pub fn wait_for_end(&self) {
        drop(self.changed.wait_while(lock(&self.state), |state| state.is_under_way));
    }

    /// Says that the memory is no longer in use.
    pub fn cancel(&self) {
        lock(&self.state).is_cancelled = true;
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.state).is_cancelled
    }
}
