//! What E2B calls a sandbox's logs: the steps of its life, and the start and end of its commands.
//!
//! The host writes every line, so a guest can neither forge one nor flood them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::lock;

/// Past this the oldest go.
pub const MAX_LINES: usize = 1000;

/// The most bytes of a message, or of a field's value.
const MAX_TEXT: usize = 256;

/// Clones share it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Journal(Arc<Mutex<VecDeque<Line>>>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    pub time: SystemTime,
    pub level: Level,
    pub message: String,
    pub fields: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

impl Journal {
    pub fn write(&self, level: Level, message: &str, fields: &[(&str, &str)]) {
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_TEXT)].to_owned();
        let fields = fields.iter().map(|&(name, value)| (name.into(), cut(value))).collect();
        let mut lines = lock(&self.0);
        if lines.len() >= MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(Line { time: SystemTime::now(), level, message: cut(message), fields });
    }

    /// The oldest first.
    pub fn lines(&self) -> Vec<Line> {
        lock(&self.0).iter().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_of_the_last_lines_is_kept() {
        let journal = Journal::default();
        for number in 0..MAX_LINES + 5 {
            journal.write(Level::Info, &number.to_string(), &[("long", &"€".repeat(500))]);
        }
        let lines = journal.lines();
        assert_eq!((lines.len(), &*lines[0].message), (MAX_LINES, "5"));
        assert_eq!(lines[0].fields["long"], "€".repeat(MAX_TEXT / 3));
    }
}
