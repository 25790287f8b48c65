//! What a sandbox's commands have printed and how they ended, for whoever connects.
//!
//! Each command has a [`Log`], and each listener a place in it. All logs share one limit, past which
//! the oldest output is cut. A command waits rather than cut what a listener is about to read. But
//! the thread that waits is also the one that delivers signals and keeps the timeout, so a listener
//! that has stopped reading is left behind, and is told what it has missed.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use thawbox::Outcome;
use tokio::sync::Notify;

use super::Spec;
use super::log::{Event, Log, Saved, Stream};
use crate::failure::Result;
use crate::lock;

/// The bytes of output that a sandbox's logs hold together.
const LIMIT: usize = 32 << 20;

/// The same across a pause, since a server has the records of all paused sandboxes in memory.
const LIMIT_IN_PAUSE: usize = 1 << 20;

/// How far a command can be ahead of a listener while there is room.
const LEAD: u64 = LIMIT as u64 / 2;

/// The same when there is none, and for an interpreter.
const SHORT_LEAD: u64 = 256 << 10;

/// A log of this size is cut last, even if it was sent: the client may have left without reading it.
const SMALL: usize = 16 << 10;

/// How many commands that have ended are remembered.
const MAX_ENDED: usize = 256;

/// How often a command that waits looks at its listeners' patience.
const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    has_room: Condvar,
}

#[derive(Default)]
struct State {
    /// In the order of their start.
    logs: BTreeMap<u64, (Log, Arc<Notify>)>,
    last_key: u64,
    is_pausing: bool,
}

/// The writing end of a log.
#[derive(Clone)]
pub struct Writer {
    backlog: Arc<Backlog>,
    key: u64,
}

/// One listener's events.
pub struct Events {
    log: Writer,
    key: u64,
    has_news: Arc<Notify>,
    pub pid: u32,
    pub has_terminal: bool,
}

impl Backlog {
    pub fn open(self: &Arc<Self>, pid: u32, spec: &Spec) -> Writer {
        let mut state = self.state();
        let restored = state.logs.iter().find(|(_, (log, _))| log.pid == pid && !log.has_ended());
        let key = restored.map(|(key, _)| *key).unwrap_or_else(|| state.add(Log::new(pid, spec)));
        Writer { backlog: self.clone(), key }
    }

    /// Listens to the latest command that `is_meant`, by its process id and tag.
    pub fn find(self: &Arc<Self>, is_meant: impl Fn(u32, Option<&str>) -> bool) -> Option<Events> {
        let state = self.state();
        let logs = state.logs.iter().map(|(key, (log, _))| (key, log));
        let meant = logs.filter(|(_, log)| !log.is_hidden && is_meant(log.pid, log.tag.as_deref()));
        let key = *meant.max_by_key(|(key, log)| (!log.has_ended(), **key))?.0;
        drop(state);
        Writer { backlog: self.clone(), key }.listen()
    }

    /// No command waits for a listener during `pause`, so that all that the guest said gets here.
    pub fn while_pausing<T>(&self, pause: impl FnOnce() -> T) -> T {
        self.state().is_pausing = true;
        self.has_room.notify_all();
        let outcome = pause();
        self.state().is_pausing = false;
        outcome
    }

    /// The small logs are kept whole, and the large ones share what is left.
    pub fn save(&self) -> Vec<Saved> {
        let state = self.state();
        let logs = state.logs.iter().map(|(key, (log, _))| (key, log));
        let mut logs = Vec::from_iter(logs.filter(|(_, log)| !log.is_hidden));
        logs.sort_by_key(|(_, log)| (log.is_collected, log.size()));
        let (mut room, mut saved) = (LIMIT_IN_PAUSE, BTreeMap::new());
        for (index, (key, log)) in logs.iter().enumerate() {
            let peers = logs[index..].iter().filter(|it| it.1.is_collected == log.is_collected);
            let share = log.size().min(room / peers.count());
            saved.insert(*key, log.save(share));
            room -= share;
        }
        saved.into_values().collect()
    }

    /// Returns the logs that were being [followed](Writer::set_followed), with their process ids.
    pub fn restore(self: &Arc<Self>, saved: &[Saved]) -> Vec<(u32, Writer)> {
        let mut state = self.state();
        let restore = |saved| {
            let log = Log::restore(saved);
            let (pid, is_followed, key) = (log.pid, log.is_followed, state.add(log));
            is_followed.then(|| (pid, Writer { backlog: self.clone(), key }))
        };
        saved.iter().filter_map(restore).collect()
    }

    /// For each command that has ended, the output that no listener has had.
    pub fn unseen(self: &Arc<Self>) -> Vec<Events> {
        let has_unseen = |log: &Log| !log.is_hidden && log.has_ended() && log.has_unseen();
        let state = self.state();
        let logs =
            state.logs.iter().filter(|(_, (log, _))| has_unseen(log) && log.listeners.is_empty());
        let logs = Vec::from_iter(logs.map(|(&key, _)| Writer { backlog: self.clone(), key }));
        drop(state);
        logs.iter().filter_map(|log| log.listen_from(|log| Some(log.seen))).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl State {
    fn new_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }

    fn add(&mut self, log: Log) -> u64 {
        let key = self.new_key();
        self.logs.insert(key, (log, Arc::default()));
        key
    }

    /// Cuts first what a client has had in full, and then the largest log. Returns whether it fits.
    fn trim(&mut self) -> bool {
        let mut size: usize = self.logs.values().map(|(log, _)| log.size()).sum();
        while size > LIMIT {
            let logs = self.logs.values_mut().map(|(log, _)| log).filter(|log| log.can_be_cut());
            let rank = |log: &&mut Log| (log.is_collected && log.size() > SMALL, log.size());
            let Some(log) = logs.max_by_key(rank) else { return false };
            size -= log.cut();
        }
        true
    }

    /// Forgets the oldest results that nobody listens to, and first those that a client has had.
    fn forget(&mut self) {
        let is_over = |log: &Log| log.has_ended() && !log.is_followed && log.listeners.is_empty();
        self.logs.retain(|_, (log, _)| !(log.is_hidden && is_over(log)));
        let over = self.logs.iter().filter(|(_, (log, _))| is_over(log));
        let mut over = Vec::from_iter(over.map(|(key, (log, _))| (!log.is_collected, *key)));
        over.sort_unstable();
        over.iter().rev().skip(MAX_ENDED).for_each(|(_, key)| _ = self.logs.remove(key));
    }
}

impl Writer {
    /// A command's events from its start. An interpreter's are those that nobody has had, unless it
    /// has ended.
    pub fn listen(&self) -> Option<Events> {
        self.listen_from(|log| match log.is_hidden {
            true => (!log.has_ended()).then_some(log.seen),
            false => Some(0),
        })
    }

    fn listen_from(&self, offset: impl FnOnce(&Log) -> Option<u64>) -> Option<Events> {
        let mut state = self.backlog.state();
        let key = state.new_key();
        let (log, has_news) = state.logs.get_mut(&self.key)?;
        log.add_listener(key, offset(log)?);
        let (pid, has_terminal) = (log.pid, log.has_terminal);
        Some(Events { log: self.clone(), key, has_news: has_news.clone(), pid, has_terminal })
    }

    /// Says that a signal or a timeout waits for the thread from then on.
    pub fn hurry(&self, due: Instant) {
        self.change(|log| log.due = Some(due));
    }

    pub fn write(&self, stream: Stream, bytes: &[u8]) {
        self.change(|log| log.append(stream, bytes));
        let mut state = self.backlog.state();
        loop {
            let fits = state.trim();
            let Some((log, _)) = state.logs.get(&self.key) else { return };
            let lead = if fits && !log.is_hidden { LEAD } else { SHORT_LEAD };
            if state.is_pausing || log.lead() <= lead {
                return;
            }
            let waited = self.backlog.has_room.wait_timeout(state, POLL);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Adds a line of the server's own to standard error. It never waits for a reader.
    pub fn remark(&self, text: &str) {
        self.change(|log| {
            let newline = if log.has_terminal { "\r\n" } else { "\n" };
            log.append(Stream::Stderr, format!("[thawbox: {text}]{newline}").as_bytes());
        });
    }

    pub fn end(&self, outcome: Result<Outcome>) {
        self.change(|log| log.end(outcome));
        self.backlog.state().forget();
    }

    /// Says whether what the command has left in the background may still add output.
    pub fn set_followed(&self, is_followed: bool) {
        self.change(|log| log.is_followed = is_followed);
    }

    fn change(&self, change: impl FnOnce(&mut Log)) {
        if let Some((log, has_news)) = self.backlog.state().logs.get_mut(&self.key) {
            change(log);
            has_news.notify_waiters();
        }
    }
}

impl Events {
    /// `None` after the `End`.
    pub async fn recv(&mut self) -> Option<Event> {
        loop {
            let news = self.has_news.notified();
            let Writer { backlog, key } = &self.log;
            if let Some(event) = backlog.state().logs.get_mut(key)?.0.read(self.key)? {
                backlog.has_room.notify_all();
                return Some(event);
            }
            news.await;
        }
    }

    /// Leaves the last `len` bytes that it was given for the next listener.
    pub fn leave(self, len: usize) {
        self.log.change(|log| log.seen -= len as u64);
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.log.change(|log| _ = log.listeners.remove(&self.key));
        self.log.backlog.has_room.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// What there is of command `pid`: the bytes that are cut, and those after them.
    fn replay(backlog: &Arc<Backlog>, pid: u32) -> (usize, Vec<u8>) {
        let (mut events, mut cut, mut kept) = (backlog.find(|it, _| it == pid).unwrap(), 0, vec![]);
        loop {
            match events.recv().now_or_never().flatten().unwrap() {
                Event::Cut(len) => cut += len as usize,
                Event::Stdout(bytes) | Event::Stderr(bytes) => kept.extend_from_slice(&bytes),
                Event::End(outcome) => {
                    assert_eq!(outcome.unwrap(), Outcome::Exited(pid as u8));
                    return (cut, kept);
                }
            }
        }
    }

    #[test]
    fn every_byte_is_kept_or_counted_and_small_logs_stay_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        let source = Vec::from_iter((0..100_003).map(|_| random.u8(..))).repeat(300);
        let sizes = [0, 1, 5000, 25 << 20, 70_000, 20 << 20, 300];
        let backlog = Arc::<Backlog>::default();
        for (pid, size) in (0..).zip(sizes) {
            let (log, mut rest) = (backlog.open(pid, &Spec::default()), &source[..size]);
            while let Some(piece) = rest.split_off(..random.usize(1..65_536).min(rest.len()))
                && !piece.is_empty()
            {
                log.write(if random.bool() { Stream::Stdout } else { Stream::Stderr }, piece);
            }
            log.end(Ok(Outcome::Exited(pid as u8)));
        }
        let resumed = Arc::<Backlog>::default();
        let json = serde_json::to_vec(&backlog.save()).unwrap();
        resumed.restore(&serde_json::from_slice::<Vec<_>>(&json).unwrap());
        for (backlog, limit) in [(backlog, LIMIT), (resumed, LIMIT_IN_PAUSE)] {
            let mut total = 0;
            for (pid, size) in (0..).zip(sizes) {
                let (cut, kept) = replay(&backlog, pid);
                assert!(kept == source[cut..size] && (cut > 0) == (size > 1 << 20), "{pid}");
                total += kept.len();
            }
            assert!((limit * 9 / 10..=limit).contains(&total), "{total}");
        }
    }

    #[test]
    fn a_small_log_that_was_sent_outlasts_a_flood() {
        let backlog = Arc::<Backlog>::default();
        for (pid, size) in [(1, 7), (2, 2 * LIMIT)] {
            let log = backlog.open(pid, &Spec::default());
            vec![0; size].chunks(1 << 16).for_each(|piece| log.write(Stream::Stdout, piece));
            log.end(Ok(Outcome::Exited(pid as u8)));
            assert_eq!(replay(&backlog, 1), (0, vec![0; 7]));
        }
    }

    #[test]
    fn a_listener_that_reads_misses_nothing() {
        let (backlog, total) = (Arc::<Backlog>::default(), 3 * LIMIT);
        let log = backlog.open(1, &Spec::default());
        let mut events = log.listen().unwrap();
        std::thread::spawn(move || {
            (0..total >> 16).for_each(|_| log.write(Stream::Stdout, &[0; 1 << 16]));
            log.end(Ok(Outcome::Exited(0)));
        });
        let (runtime, mut len) =
            (tokio::runtime::Builder::new_current_thread().build().unwrap(), 0);
        while let Some(Event::Stdout(bytes)) = runtime.block_on(events.recv()) {
            len += bytes.len();
            std::thread::sleep(Duration::from_micros(200));
        }
        assert_eq!(len, total);
    }

    #[test]
    fn a_result_that_nobody_has_had_outlasts_those_that_were_collected() {
        let backlog = Arc::<Backlog>::default();
        for pid in 0..1000 {
            backlog.open(pid, &Spec::default()).end(Ok(Outcome::Exited(pid as u8)));
            (pid > 0).then(|| replay(&backlog, pid));
        }
        assert_eq!(replay(&backlog, 0), (0, Vec::new()));
        assert!(backlog.find(|pid, _| pid == 1).is_none());
    }
}
