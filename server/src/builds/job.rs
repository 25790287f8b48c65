//! One build, from its request to its end, with its log.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use thawbox::{Progress, printable};
use thawbox_builder::Event;

use super::Built;
use crate::lock;

/// A longer line is cut into several.
const MAX_LINE: usize = 2000;
/// What is kept of its commands' output. Each line counts for somewhat more than its text.
const MAX_OUTPUT: usize = 1 << 20;

pub struct Job {
    /// What it will be if it succeeds.
    pub built: Built,
    /// Lets files be uploaded while it waits.
    pub token: String,
    pub is_cancelled: Arc<AtomicBool>,
    state: Mutex<State>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Status {
    #[default]
    Waiting,
    Building,
    Ready,
    /// E2B's clients know a step as `base`, `finalize` or a number from 1.
    Failed {
        step: String,
        message: String,
    },
}

#[derive(Clone)]
pub struct LogEntry {
    pub time: SystemTime,
    pub level: &'static str,
    pub step: String,
    pub message: String,
}

#[derive(Default)]
struct State {
    status: Status,
    step: String,
    log: Vec<LogEntry>,
    /// The output since its last line.
    partial: Vec<u8>,
    output: usize,
}

impl Status {
    pub fn is_waiting(&self) -> bool {
        *self == Self::Waiting
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Ready | Self::Failed { .. })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Building => "building",
            Self::Ready => "ready",
            Self::Failed { .. } => "error",
        }
    }
}

impl Job {
    pub fn new(built: Built, token: String) -> Self {
        Self { built, token, is_cancelled: Arc::default(), state: Mutex::default() }
    }

    pub fn status(&self) -> Status {
        lock(&self.state).status.clone()
    }

    pub fn set_status(&self, status: Status) {
        lock(&self.state).status = status;
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_wanted(&self) -> bool {
        !self.is_cancelled.load(Ordering::Relaxed)
    }

    /// Its status, and at most `limit` of the entries that were there by then.
    pub fn report(&self, offset: usize, limit: usize) -> (Status, Vec<LogEntry>) {
        let state = lock(&self.state);
        (state.status.clone(), state.log.iter().skip(offset).take(limit).cloned().collect())
    }

    /// What is logged from now on, and any failure, is of this step.
    pub fn enter(&self, step: impl ToString) {
        let mut state = lock(&self.state);
        state.end_line();
        state.step = step.to_string();
    }

    pub fn log(&self, level: &'static str, message: &str) {
        let mut state = lock(&self.state);
        state.end_line();
        state.push(level, message.as_bytes());
    }

    pub fn fail(&self, message: &str) {
        self.log("error", message);
        let mut state = lock(&self.state);
        state.status = Status::Failed { step: state.step.clone(), message: printable(message) };
    }

    pub fn observe(&self, event: Event) {
        match event {
            Event::Step { title, is_cached: true } => {
                self.log("info", &format!("{title} (cached)"))
            }
            Event::Step { title, .. } => self.log("info", title),
            Event::Progress(Progress::Note(note)) => self.log("warn", note),
            Event::Progress(_) => {}
            Event::Output(bytes) => {
                let mut state = lock(&self.state);
                for &byte in bytes {
                    if byte == b'\n' || byte == b'\r' || state.partial.len() == MAX_LINE {
                        state.end_line();
                    }
                    state.partial.extend((byte != b'\n' && byte != b'\r').then_some(byte));
                }
            }
        }
    }
}

impl State {
    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.partial);
        if !line.is_empty() && self.output <= MAX_OUTPUT {
            self.output += size_of::<LogEntry>() + line.len();
            self.push("info", &line);
            if self.output > MAX_OUTPUT {
                self.push("warn", b"the commands have printed too much; the rest is left out");
            }
        }
    }

    fn push(&mut self, level: &'static str, message: &[u8]) {
        let message = printable(&message[..message.len().min(MAX_LINE)]);
        self.log.push(LogEntry {
            time: SystemTime::now(),
            level,
            step: self.step.clone(),
            message,
        });
    }
}
