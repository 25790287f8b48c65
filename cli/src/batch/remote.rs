//! Runs one line on a server.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use serde::Deserialize;
use tempfile::SpooledTempFile;
use thawbox::Result;
use thawbox_jobs::{Request, to_line};

use super::job::Id;
use super::resume::MAX_RESULT;
use super::schedule::{Answer, Output};
use crate::client::failure;
use crate::remote::Remote;

/// A longer result waits for its turn in a nameless file.
const MAX_IN_MEMORY: usize = 1 << 20;

/// What must be there, and what only this side may write.
#[derive(Deserialize)]
struct Verdict {
    outcome: String,
    id: Option<serde::de::IgnoredAny>,
}

pub fn answer(remote: &Remote, request: &Request, number: u64, id: &Id) -> Result<Answer> {
    let unread = |cause| failure(format!("cannot take the server's answer: {cause}"));
    let (mut result, len) = receive(remote.send(request)?).map_err(unread)?;
    let verdict = serde_json::from_reader::<_, Verdict>(BufReader::new(&mut result)).ok();
    let mut first = [0];
    let begins = result.rewind().and_then(|()| result.read_exact(&mut first));
    let verdict = verdict
        .filter(|it| it.id.is_none() && begins.is_ok() && first == *b"{")
        .ok_or_else(|| failure("the server's answer is no result".into()))?;
    let is_error = verdict.outcome == "error";
    let line = if is_error { format!("\"line\":{number},") } else { String::new() };
    let start = format!("{{\"id\":{},{line}", to_line(id).trim_end());
    let size = start.len() + len;
    let write = Box::new(move |output: &mut Output| {
        output.write_all(start.as_bytes())?;
        io::copy(&mut result, output)?;
        output.write_all(b"\n")
    });
    Ok(Answer { size, is_error, write })
}

/// The answer's first line without its ending, and its length.
fn receive(answer: impl Read) -> io::Result<(SpooledTempFile, usize)> {
    let mut answer = BufReader::with_capacity(64 << 10, answer.take(MAX_RESULT as u64));
    let (mut result, mut len, mut part) = (SpooledTempFile::new(MAX_IN_MEMORY), 0, Vec::new());
    while answer.by_ref().take(MAX_IN_MEMORY as u64).read_until(b'\n', &mut part)? > 0 {
        let is_last = part.pop_if(|last| *last == b'\n').is_some();
        result.write_all(&part)?;
        len += part.len();
        part.clear();
        if is_last {
            break;
        }
    }
    result.rewind().map(|()| (result, len))
}
