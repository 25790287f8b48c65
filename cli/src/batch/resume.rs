//! `--resume`: which lines an earlier batch has answered.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use thawbox::tools::Json;

use super::job::Id;
use super::lines::Lines;
use super::streams::is_standard_output;
use crate::console::say;

/// More than a result holds under the default limits, however its bytes are escaped.
pub const MAX_RESULT: usize = 2 << 30;

/// A parsed id can take twenty times the room of its text.
const MAX_PARSED_ID: usize = 1 << 20;

const RESULT_START: &[u8] = br#"{"id":"#;

#[derive(Default)]
pub struct Answered {
    /// The last result of each.
    ids: HashMap<String, Verdict>,
    /// The bad lines that had no id.
    lines: HashSet<u64>,
}

#[derive(Deserialize)]
struct Record {
    id: Id,
    line: Option<u64>,
    outcome: String,
    exit_code: Option<u8>,
    error: Option<IgnoredAny>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Done,
    /// An `error` that the line would only get again.
    Error,
    /// Thawbox has failed, or may have: the line runs again.
    Failure,
}

impl Record {
    fn verdict(&self) -> Verdict {
        match (&*self.outcome, self.exit_code) {
            // The program cannot be run, or was not found.
            ("error", Some(126 | 127)) => Verdict::Error,
            ("error", _) => Verdict::Failure,
            // The command's own failure outranks that of collecting its files.
            (outcome, _) if outcome != "crashed" && self.error.is_some() => Verdict::Failure,
            _ => Verdict::Done,
        }
    }
}

impl Answered {
    /// If the file is also standard output, it is left ready for the next result.
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut answered = Self::default();
        let file = match File::open(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                say(format_args!("there is no {} yet, so every line runs", path.display()));
                return Ok(answered);
            }
            file => file?,
        };
        let (mut lines, mut strays) = (Lines::new(&file, MAX_RESULT), 0);
        let (mut is_ended, mut cut_len) = (true, 0);
        while let Some(line) = lines.read()? {
            is_ended = line.is_ended;
            let bytes = line.bytes.unwrap_or_default();
            match serde_json::from_slice(&bytes) {
                Ok(ref record @ Record { id: Some(ref id), .. }) => {
                    answered.ids.insert(key(id), record.verdict());
                }
                Ok(Record { line, .. }) => answered.lines.extend(line),
                Err(cause) if !is_ended && is_cut(&bytes, &cause) => cut_len = bytes.len(),
                Err(_) => strays += 1,
            }
        }
        if strays > 0 {
            say(format_args!("{strays} of the lines in {} are not results", path.display()));
        }
        if is_standard_output(&file) {
            mend_output(is_ended, cut_len as u64)?;
        } else if cut_len > 0 {
            say(format_args!(
                "the last result in {} is cut, so its line runs again",
                path.display()
            ));
        }
        Ok(answered)
    }

    /// What became of a line, if it has a result. `bad_line` is its number if it is no job.
    pub fn verdict(&self, id: &Id, bad_line: Option<u64>) -> Option<Verdict> {
        let verdict = match id {
            Some(_) if self.ids.is_empty() => None,
            Some(id) => self.ids.get(&key(id)).copied(),
            None => bad_line.filter(|number| self.lines.contains(number)).map(|_| Verdict::Error),
        };
        verdict.map(
            |it| if it == Verdict::Failure && bad_line.is_some() { Verdict::Error } else { it },
        )
    }
}

/// The same for an id however it is spaced or escaped. Its numbers keep their digits.
fn key(id: &RawValue) -> String {
    let json = Some(id.get()).filter(|text| text.len() <= MAX_PARSED_ID);
    let json = json.and_then(|text| Json::parse(text.as_bytes()).ok());
    json.map_or_else(|| id.get().into(), |json| json.to_string())
}

fn is_cut(bytes: &[u8], cause: &serde_json::Error) -> bool {
    !cause.is_data() && bytes.iter().zip(RESULT_START).all(|(found, wanted)| found == wanted)
}

/// Removes a result that was cut, or else ends the last line.
fn mend_output(is_ended: bool, cut_len: u64) -> io::Result<()> {
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if cut_len > 0 {
        output.set_len(output.metadata()?.len().saturating_sub(cut_len))?;
    }
    output.seek(SeekFrom::End(0))?;
    if !is_ended && cut_len == 0 { output.write_all(b"\n") } else { Ok(()) }
}
