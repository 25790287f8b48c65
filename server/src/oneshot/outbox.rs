//! The events of a streamed run, between its thread and its client.
//!
//! The run waits for a client that is slow, as it would for a pipe. But while it waits it holds a
//! sandbox, and can neither be signalled nor time out. So it goes ahead of a client that has stopped
//! reading, and does not wait while something is due.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use thawbox_jobs::{Event, to_line};
use tokio::sync::Notify;

use crate::lock;
use crate::service::Service;
use crate::spool::Spool;

/// How far a run gets ahead of a client that reads.
const LEAD: u64 = 256 << 10;

/// How far it gets ahead of one that has read nothing for `STALL`: 64 MiB in Base64, and some more.
const LEAD_ON_DISK: u64 = 96 << 20;
const STALL: Duration = Duration::from_secs(2);

/// After this long, a run that can go no further gives way to one that lacks a sandbox.
const EVICT_AFTER: Duration = Duration::from_secs(20);

/// More than the output that can lie between a signal and the end of its command, with escapes.
const SIGNAL_LEAD: usize = 8 << 20;

/// How often a run that waits looks at the time.
const POLL: Duration = Duration::from_millis(100);

pub struct Outbox {
    service: Arc<Service>,
    /// The run counts towards `--max-sandboxes`.
    has_own_sandbox: bool,
    /// Someone who types Ctrl-C would have to sit through all that the run was ahead.
    has_terminal: bool,
    state: Mutex<State>,
    has_room: Condvar,
    pub has_news: Notify,
}

struct State {
    /// `None` once the client has gone.
    lines: Option<Spool>,
    /// When the client last read, or had nothing to read.
    read_at: Instant,
    deadline: Option<Instant>,
    /// The bytes that may be sent without a wait.
    credit: usize,
}

impl Outbox {
    pub fn new(service: Arc<Service>, has_own_sandbox: bool, has_terminal: bool) -> Self {
        let lines = Some(service.answers.open());
        let state = State { lines, read_at: Instant::now(), deadline: None, credit: 0 }.into();
        let (has_room, has_news) = Default::default();
        Self { service, has_own_sandbox, has_terminal, state, has_room, has_news }
    }

    /// Says that a command or a copy begins, which may take so long.
    pub fn begin(&self, timeout: Option<Duration>) {
        lock(&self.state).deadline = timeout.and_then(|limit| Instant::now().checked_add(limit));
    }

    /// Says that a signal waits for the run's thread.
    pub fn hurry(&self) {
        lock(&self.state).credit = SIGNAL_LEAD;
        self.has_room.notify_one();
    }

    /// Fails once the client has gone, or has been given up.
    pub fn send(&self, event: &Event) -> io::Result<()> {
        let (line, mut state) = (to_line(event), lock(&self.state));
        loop {
            let State { lines, read_at, deadline, credit } = &mut *state;
            let (lines, now) = (lines.as_mut().ok_or(ErrorKind::BrokenPipe)?, Instant::now());
            if lines.len() == 0 {
                (*read_at, *credit) = (now, 0);
            }
            let is_due = *credit > 0 || deadline.is_some_and(|deadline| deadline <= now);
            if lines.len() < LEAD || is_due {
                *credit = credit.saturating_sub(line.len());
                lines.keep(line.as_bytes())?;
                break;
            }
            let may_go_ahead = !self.has_terminal && now >= *read_at + STALL;
            if may_go_ahead
                && lines.on_disk() < LEAD_ON_DISK
                && lines.accept(line.as_bytes()).is_ok()
            {
                break;
            }
            if self.has_own_sandbox
                && self.service.admission.has_refused_since(*read_at + EVICT_AFTER)
            {
                return Err(io::Error::other(
                    "the client had stopped reading it, and the server needed the sandbox",
                ));
            }
            let waited = self.has_room.wait_timeout(state, POLL);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        self.has_news.notify_one();
        Ok(())
    }

    /// What the client is to get next, which is empty if there is nothing yet.
    pub fn next_piece(&self) -> io::Result<Vec<u8>> {
        let mut state = lock(&self.state);
        state.read_at = Instant::now();
        self.has_room.notify_one();
        state.lines.as_mut().ok_or(ErrorKind::BrokenPipe)?.next_piece()
    }

    pub fn close(&self) {
        lock(&self.state).lines = None;
        self.has_room.notify_one();
    }
}
