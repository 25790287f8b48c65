//! `--resume`: which lines an earlier batch has answered.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::is_standard_output;
use super::job::Id;
use super::lines::Lines;
use crate::console::say;

/// More than a result holds under the default limits, however its bytes are escaped.
const MAX_RESULT: usize = 2 << 30;

const RESULT_START: &[u8] = br#"{"id":"#;

#[derive(Default)]
pub struct Answered {
    ids: HashSet<String>,
    /// The bad lines that had no id.
    lines: HashSet<u64>,
}

#[derive(Deserialize)]
struct Record {
    id: Id,
    line: Option<u64>,
    #[serde(rename = "outcome")]
    _outcome: IgnoredAny,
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
        let (mut lines, mut strays) = (Lines::new(&file, MAX_RESULT)?, 0);
        let (mut is_ended, mut cut_len) = (true, 0);
        while let Some(line) = lines.read()? {
            is_ended = line.is_ended;
            let bytes = line.bytes.unwrap_or_default();
            match serde_json::from_slice(&bytes) {
                Ok(Record { id: Some(id), .. }) => _ = answered.ids.insert(key(&id)),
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

    pub fn has(&self, id: &Id, bad_line: Option<u64>) -> bool {
        match id {
            Some(id) => !self.ids.is_empty() && self.ids.contains(&key(id)),
            None => bad_line.is_some_and(|number| self.lines.contains(&number)),
        }
    }
}

/// The same for an id however it is spaced or escaped. A number is not parsed, which could round it.
fn key(id: &RawValue) -> String {
    let value = serde_json::from_str::<Value>(id.get()).ok().filter(|value| !value.is_number());
    value.map_or_else(|| id.get().into(), |value| value.to_string())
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
