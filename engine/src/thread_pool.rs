//! Threads that are started as they are needed.

use std::collections::VecDeque;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use crate::{Error, Result, lock};

pub type Work = Box<dyn FnOnce() + Send>;

/// Up to so many threads that do work in order, and end when this is dropped. They are kept,
/// since a VM is quickest on the thread that ran it last.
pub struct ThreadPool {
    size: usize,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    threads: usize,
    /// The last to finish stands last.
    idle: Vec<SyncSender<Work>>,
    waiting: VecDeque<Work>,
}

impl ThreadPool {
    pub fn new(size: usize) -> Self {
        Self { size, state: Arc::default() }
    }

    pub fn waiting(&self) -> usize {
        lock(&self.state).waiting.len()
    }

    pub fn assign(&self, work: Work, max_waiting: usize) -> Result<()> {
        let mut state = lock(&self.state);
        if let Some(thread) = state.idle.pop() {
            // It is waiting for just this.
            let _ = thread.send(work);
        } else if state.threads < self.size {
            let pool = Arc::downgrade(&self.state);
            let thread = thread::Builder::new().name("thawbox-task".into());
            thread.spawn(move || serve(work, &pool)).map_err(Error::system("start a thread"))?;
            state.threads += 1;
        } else if state.waiting.len() < max_waiting {
            state.waiting.push_back(work);
        } else {
            return Err(Error::Busy);
        }
        Ok(())
    }
}

fn serve(first: Work, pool: &Weak<Mutex<State>>) {
    let next = || {
        let (sender, assigned) = mpsc::sync_channel(1);
        {
            let pool = pool.upgrade()?;
            let mut state = lock(&pool);
            if let Some(work) = state.waiting.pop_front() {
                return Some(work);
            }
            state.idle.push(sender);
        }
        assigned.recv().ok()
    };
    [first].into_iter().chain(std::iter::from_fn(next)).for_each(|work| work());
}
