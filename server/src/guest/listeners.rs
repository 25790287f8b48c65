//! Those who listen to a process's output.
//!
//! The process waits for a slow one. But the thread that waits is also the one that delivers signals
//! and keeps the timeout, so a listener that has stopped reading is cut off.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use thawbox::Outcome;
use tokio::runtime::Handle;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::mpsc::{self, Sender};

use crate::failure::Result;
use crate::lock;

/// How many events a listener may be behind before the process waits for it.
const BACKLOG: usize = 16;

/// How long a listener may stand still while a signal or a timeout is due.
const BRIEFLY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    End(Result<Outcome>),
}

/// They stop without an `End` if their reader was cut off.
pub type Events = mpsc::Receiver<Event>;

pub struct Listeners {
    /// `None` once the process has ended.
    senders: Mutex<Option<Vec<Sender<Event>>>>,
    /// How long one may stand still otherwise.
    patience: Duration,
    deadline: Option<Instant>,
    has_signal: AtomicBool,
    runtime: Handle,
}

impl Listeners {
    /// Also returns the first one's events.
    pub fn new(patience: Duration, timeout: Option<Duration>) -> (Self, Events) {
        let (sender, events) = mpsc::channel(BACKLOG);
        let deadline = timeout.and_then(|limit| Instant::now().checked_add(limit));
        let (senders, runtime) = (Some(vec![sender]).into(), Handle::current());
        (Self { senders, patience, deadline, has_signal: false.into(), runtime }, events)
    }

    pub fn add(&self) -> Option<Events> {
        let (sender, events) = mpsc::channel(BACKLOG);
        let mut senders = lock(&self.senders);
        senders.as_mut()?.retain(|sender| !sender.is_closed());
        senders.as_mut()?.push(sender);
        Some(events)
    }

    /// Says that a signal waits for the thread.
    pub fn hurry(&self) {
        self.has_signal.store(true, Ordering::Relaxed);
    }

    pub fn tell(&self, event: &Event) {
        let senders = match event {
            Event::End(_) => lock(&self.senders).take(),
            _ => lock(&self.senders).clone(),
        };
        for sender in senders.iter().flatten().filter(|sender| !self.deliver(sender, event)) {
            lock(&self.senders)
                .iter_mut()
                .for_each(|all| all.retain(|it| !it.same_channel(sender)));
        }
    }

    fn deliver(&self, sender: &Sender<Event>, event: &Event) -> bool {
        if let tried @ (Ok(()) | Err(TrySendError::Closed(_))) = sender.try_send(event.clone()) {
            return tried.is_ok();
        }
        let started = Instant::now();
        loop {
            let room = self
                .runtime
                .block_on(async { tokio::time::timeout(BRIEFLY, sender.reserve()).await });
            let is_due = self.has_signal.load(Ordering::Relaxed)
                || self.deadline.is_some_and(|it| it <= Instant::now());
            match room {
                Ok(room) => return room.map(|room| room.send(event.clone())).is_ok(),
                Err(_) if is_due || started.elapsed() > self.patience => return false,
                Err(_) => {}
            }
        }
    }
}
