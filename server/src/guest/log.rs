//! One command's part of the [backlog](super::backlog).

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use serde::{Deserialize, Serialize};
use thawbox::Outcome;

use super::spec::{SIGKILL, Spec};
use crate::failure::{Failure, Result};

/// How long a listener may read nothing and still hold its command back. E2B's synchronous client
/// reads nothing until it is told to wait.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

/// The same while a signal or a timeout is due.
const SHORT_STALL_TIMEOUT: Duration = Duration::from_millis(500);

/// Writes to one stream are joined up to this size.
const PIECE: usize = 32 << 10;

/// What a piece counts for beyond its bytes.
const PIECE_COST: usize = 64;

/// A log this small is not cut for the sake of others, until a client has had it.
const SMALL: usize = 64 << 10;

/// How much an interpreter's threads and children can print while no code runs.
const BETWEEN_CELLS: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone)]
pub enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    /// So many bytes of output are missing here.
    Cut(u64),
    End(Result<Outcome>),
}

#[derive(Default)]
pub struct Log {
    pub pid: u32,
    pub tag: Option<String>,
    pub has_terminal: bool,
    /// It is an interpreter's, of which each listener goes on where the last one stopped.
    pub is_hidden: bool,
    /// A listener has been given its end.
    pub is_collected: bool,
    /// The command has ended, and what it left in the background may still add output.
    pub is_followed: bool,
    /// How far any listener has read.
    pub seen: u64,
    /// When the command's thread has something else to do.
    pub due: Option<Instant>,
    pub listeners: BTreeMap<u64, Listener>,
    pieces: VecDeque<Piece>,
    /// Of all its output, cut or not.
    len: u64,
    outcome: Option<Result<Outcome>>,
}

pub struct Listener {
    pub offset: u64,
    /// Where it gets the result, once there is one.
    until: u64,
    /// When it last read, or had nothing to read.
    pub moved_at: Instant,
}

struct Piece {
    offset: u64,
    stream: Stream,
    bytes: Vec<u8>,
}

/// A log in a paused sandbox's record.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pid: u32,
    tag: Option<String>,
    has_terminal: bool,
    is_collected: bool,
    is_followed: bool,
    cut: u64,
    pieces: Vec<(Stream, thawbox_jobs::Bytes)>,
    ending: Option<Ending>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    Exited(u8),
    Signaled(u8),
    Timeout,
    OutOfMemory,
    Failed(String),
}

impl Log {
    pub fn new(pid: u32, spec: &Spec) -> Self {
        let Spec { has_terminal, is_hidden, .. } = *spec;
        Self { pid, tag: spec.tag.clone(), has_terminal, is_hidden, ..Self::default() }
    }

    pub fn has_unseen(&self) -> bool {
        self.seen < self.len
    }

    pub fn add_listener(&mut self, key: u64, offset: u64) {
        let until = if self.has_ended() { self.len } else { u64::MAX };
        self.listeners.insert(key, Listener { offset, until, moved_at: Instant::now() });
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        (self.len - self.start()) as usize + self.pieces.len() * PIECE_COST
    }

    pub fn has_ended(&self) -> bool {
        self.outcome.is_some()
    }

    /// How far it is ahead of the slowest listener that still reads.
    pub fn lead(&self) -> u64 {
        let patience = match self.due {
            Some(due) if due <= Instant::now() => SHORT_STALL_TIMEOUT,
            _ if self.is_hidden => Duration::MAX,
            _ => STALL_TIMEOUT,
        };
        let reading = self.listeners.values().filter(|it| it.moved_at.elapsed() <= patience);
        reading.map(|it| self.len - it.offset.max(self.start())).max().unwrap_or(0)
    }

    pub fn append(&mut self, stream: Stream, bytes: &[u8]) {
        while self.is_hidden && self.size() > BETWEEN_CELLS && self.can_be_cut() {
            self.cut();
        }
        let waiting = self.listeners.values_mut().filter(|it| it.offset == self.len);
        waiting.for_each(|it| it.moved_at = Instant::now());
        match self.pieces.back_mut() {
            Some(last) if last.stream == stream && last.bytes.len() + bytes.len() <= PIECE => {
                last.bytes.extend_from_slice(bytes);
            }
            last => {
                last.into_iter().for_each(|last| last.bytes.shrink_to_fit());
                self.pieces.push_back(Piece { offset: self.len, stream, bytes: bytes.into() });
            }
        }
        self.len += bytes.len() as u64;
        self.is_collected = false;
    }

    pub fn end(&mut self, outcome: Result<Outcome>) {
        (self.outcome, self.due) = (Some(outcome), None);
        self.listeners.values_mut().for_each(|it| it.until = self.len);
    }

    /// Whether it has a first piece that can be spared.
    pub fn can_be_cut(&self) -> bool {
        let is_read = |it: &Piece| it.offset + it.bytes.len() as u64 <= self.len - self.lead();
        (self.is_hidden || self.is_collected || self.size() > SMALL)
            && self.pieces.front().is_some_and(is_read)
    }

    /// Drops the first piece, and returns the size that this frees.
    pub fn cut(&mut self) -> usize {
        let freed = self.pieces.pop_front().map_or(0, |piece| piece.bytes.len() + PIECE_COST);
        self.pieces.shrink_to(4 * self.pieces.len());
        freed
    }

    /// A listener's next event, if there is one yet. After its last there is no such listener.
    pub fn read(&mut self, key: u64) -> Option<Option<Event>> {
        let (start, listener) = (self.start(), self.listeners.get_mut(&key)?);
        let offset = listener.offset;
        listener.moved_at = Instant::now();
        if offset >= listener.until {
            self.listeners.remove(&key);
            self.is_collected = offset == self.len;
            return Some(self.outcome.clone().map(Event::End));
        } else if offset < start {
            listener.offset = start.min(listener.until);
            self.seen = self.seen.max(listener.offset);
            return Some(Some(Event::Cut(listener.offset - offset)));
        } else if offset == self.len {
            return Some(None);
        }
        let piece = &self.pieces[self.pieces.partition_point(|it| it.offset <= offset) - 1];
        listener.offset = listener.until.min(piece.offset + piece.bytes.len() as u64);
        self.seen = self.seen.max(listener.offset);
        let part = (offset - piece.offset) as usize..(listener.offset - piece.offset) as usize;
        let bytes = Bytes::copy_from_slice(&piece.bytes[part]);
        Some(Some(match piece.stream {
            Stream::Stdout => Event::Stdout(bytes),
            Stream::Stderr => Event::Stderr(bytes),
        }))
    }

    /// With as much of its last output as has this [size](Self::size).
    pub fn save(&self, mut size: usize) -> Saved {
        let (mut pieces, mut cut) = (Vec::new(), self.len);
        for Piece { stream, bytes, .. } in self.pieces.iter().rev() {
            let len @ 1.. = bytes.len().min(size.saturating_sub(PIECE_COST)) else { break };
            pieces.push((*stream, thawbox_jobs::Bytes::copy_of(&bytes[bytes.len() - len..])));
            (size, cut) = (size - len - PIECE_COST, cut - len as u64);
        }
        pieces.reverse();
        let ending = self.outcome.as_ref().map(|outcome| match outcome {
            Ok(Outcome::Exited(code)) => Ending::Exited(*code),
            Ok(Outcome::Signaled(signal)) => Ending::Signaled(*signal),
            Ok(Outcome::Timeout) => Ending::Timeout,
            Ok(Outcome::OutOfMemory) => Ending::OutOfMemory,
            Ok(_) => Ending::Signaled(SIGKILL),
            Err(failure) => Ending::Failed(failure.message.clone()),
        });
        let Self { pid, has_terminal, is_collected, is_followed, .. } = *self;
        let tag = self.tag.clone();
        Saved { pid, tag, has_terminal, is_collected, is_followed, cut, pieces, ending }
    }

    pub fn restore(saved: &Saved) -> Self {
        let Saved { pid, has_terminal, is_collected, is_followed, cut, .. } = *saved;
        let spec = Spec { tag: saved.tag.clone(), has_terminal, ..Spec::default() };
        let mut log = Self { len: cut, is_followed, ..Self::new(pid, &spec) };
        saved.pieces.iter().for_each(|(stream, bytes)| log.append(*stream, bytes));
        log.is_collected = is_collected;
        log.outcome = saved.ending.as_ref().map(|ending| match ending {
            Ending::Exited(code) => Ok(Outcome::Exited(*code)),
            Ending::Signaled(signal) => Ok(Outcome::Signaled(*signal)),
            Ending::Timeout => Ok(Outcome::Timeout),
            Ending::OutOfMemory => Ok(Outcome::OutOfMemory),
            Ending::Failed(message) => Err(Failure::internal(message)),
        });
        log
    }

    /// Where the output that it still has begins.
    fn start(&self) -> u64 {
        self.pieces.front().map_or(self.len, |piece| piece.offset)
    }
}
