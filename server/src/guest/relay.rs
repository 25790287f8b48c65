//! Reads what an interpreter says about one order.
//!
//! Each of its lines begins with the order's id and a space, and goes on with `begin`, `end`, or JSON
//! in the form of E2B's `/execute`. All else was written by a child that shares its streams. What
//! threads and children have printed since the last order comes first.
//!
//! A shell prints straight to both of its streams, and so marks the end on both.

use serde_json::{Value, json};
use thawbox::Outcome;
use tokio::sync::mpsc;

use super::{Event, Events};
use crate::failure::{Failure, Result};

const MAX_LINE: usize = 64 << 20;

/// One message in JSON, with its newline.
pub type Line = Vec<u8>;

/// Passes on the messages of the order `id`, and returns at their end. With no reader the rest is
/// still awaited, so that the next order finds the interpreter idle.
pub async fn relay(
    mut events: Events,
    id: &str,
    uses_stderr: bool,
    lines: &mpsc::Sender<Line>,
) -> Result<()> {
    let (mark, mut has_begun, mut is_torn) = (format!("{id} "), false, false);
    let (mut stdout, mut stderr, mut last_words) = (Vec::new(), Vec::new(), String::new());
    let mut ends_to_come = if uses_stderr { 2 } else { 1 };
    let outcome = loop {
        let (bytes, is_stdout) = match events.recv().await {
            Some(Event::Stdout(bytes)) => (bytes, true),
            Some(Event::Stderr(bytes)) if uses_stderr => (bytes, false),
            Some(Event::Stderr(bytes)) => {
                last_words = String::from_utf8_lossy(&bytes).into();
                let _ = lines.send(output("stderr", &last_words)).await;
                continue;
            }
            Some(Event::End(outcome)) => break outcome?,
            Some(Event::Cut(_)) if !has_begun => {
                let note = "[thawbox: output from before this code was cut]\n";
                let _ = lines.send(output("stderr", note)).await;
                (stdout, is_torn) = (Vec::new(), true);
                continue;
            }
            Some(Event::Cut(_)) | None => break Outcome::Crashed,
        };
        let mut left = bytes.len();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            left -= piece.len();
            let held = if is_stdout { &mut stdout } else { &mut stderr };
            let Some(line) = add_to_line(held, piece)? else { continue };
            let (stray, message) = line.split_once(&mark).unwrap_or((&line, ""));
            let strays = if !is_stdout {
                printed("stderr", without_earlier_end(stray, id.len()))
            } else if std::mem::take(&mut is_torn) {
                Vec::new()
            } else if has_begun {
                printed("stdout", stray)
            } else {
                earlier(stray, id.len())
            };
            send_all(lines, strays).await;
            match message.trim_end() {
                "" => {}
                "begin" => has_begun = true,
                "end" => ends_to_come -= 1,
                json => _ = lines.send(to_line(json)).await,
            }
            if ends_to_come == 0 {
                events.leave(left);
                send_all(lines, unfinished(&stdout, &stderr)).await;
                return Ok(());
            }
        }
    };
    if uses_stderr {
        send_all(lines, unfinished(&stdout, &stderr)).await;
    }
    let how = match outcome {
        Outcome::OutOfMemory => "ran out of memory".into(),
        other => format!("ended with status {}", other.exit_code()),
    };
    let message = format!("the interpreter {how}, and its variables are lost. {last_words}");
    Err(Failure::internal(message.trim_end()))
}

async fn send_all(lines: &mpsc::Sender<Line>, all: Vec<Line>) {
    for line in all {
        let _ = lines.send(line).await;
    }
}

/// Returns the line once it is whole.
fn add_to_line(held: &mut Vec<u8>, piece: &[u8]) -> Result<Option<String>> {
    held.extend(piece);
    if held.len() > MAX_LINE {
        return Err(Failure::invalid(format!(
            "a result is larger than {MAX_LINE} bytes, and the interpreter's variables are lost"
        )));
    }
    Ok(held.ends_with(b"\n").then(|| String::from_utf8_lossy(&std::mem::take(held)).into_owned()))
}

/// What has been printed of each stream's last line.
fn unfinished(stdout: &[u8], stderr: &[u8]) -> Vec<Line> {
    let streams = [("stdout", stdout), ("stderr", stderr)].into_iter();
    streams.flat_map(|(name, held)| printed(name, &String::from_utf8_lossy(held))).collect()
}

/// An order that a pause has cut off ends when nobody listens.
fn without_earlier_end(line: &str, id_len: usize) -> &str {
    line.strip_suffix(" end\n").and_then(|it| without_id(it, id_len)).unwrap_or(line)
}

/// What comes before the id, if `text` ends with one.
fn without_id(text: &str, id_len: usize) -> Option<&str> {
    let (stray, id) = text.split_at_checked(text.len().checked_sub(id_len)?)?;
    id.bytes().all(|it| it.is_ascii_alphanumeric()).then_some(stray)
}

/// The output in a line from before this order. Results and errors belong to their own.
fn earlier(line: &str, id_len: usize) -> Vec<Line> {
    let start = line.find(" {\"type\"");
    let start = start.or(["begin", "end"]
        .iter()
        .find_map(|it| line.trim_end().strip_suffix(it)?.strip_suffix(' ').map(str::len)));
    let marked =
        start.and_then(|start| Some((without_id(&line[..start], id_len)?, line[start..].trim())));
    let (stray, message) = marked.unwrap_or((line, ""));
    let is_output = serde_json::from_str::<Value>(message)
        .is_ok_and(|it| matches!(it["type"].as_str(), Some("stdout" | "stderr")));
    printed("stdout", stray).into_iter().chain(is_output.then(|| to_line(message))).collect()
}

fn printed(stream: &str, text: &str) -> Vec<Line> {
    Vec::from_iter((!text.is_empty()).then(|| output(stream, text)))
}

pub fn output(stream: &str, text: &str) -> Line {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    to_line(&json!({"type": stream, "text": text, "timestamp": now}).to_string())
}

/// Python's client and Node also end a line at these three, which JSON need not escape.
pub fn to_line(json: &str) -> Line {
    let json = json
        .replace('\u{85}', "\\u0085")
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029");
    (json + "\n").into()
}
