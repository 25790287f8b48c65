//! Reads what an interpreter says about one order.
//!
//! Each of its lines begins with the order's id and a space, and goes on with `begin`, `end`, or JSON
//! in the form of E2B's `/execute`. All else was written by a child that shares its streams. What
//! threads and children have printed since the last order comes first.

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
pub async fn relay(mut events: Events, id: &str, lines: &mpsc::Sender<Line>) -> Result<()> {
    let (mark, mut has_begun, mut is_torn) = (format!("{id} "), false, false);
    let (mut held, mut last_words) = (Vec::new(), String::new());
    let outcome = loop {
        let bytes = match events.recv().await {
            Some(Event::Stdout(bytes)) => bytes,
            Some(Event::Stderr(bytes)) => {
                last_words = String::from_utf8_lossy(&bytes).into();
                let _ = lines.send(output("stderr", &last_words)).await;
                continue;
            }
            Some(Event::End(outcome)) => break outcome?,
            Some(Event::Cut(_)) if !has_begun => {
                let note = "[thawbox: output from before this code was cut]\n";
                let _ = lines.send(output("stderr", note)).await;
                (held, is_torn) = (Vec::new(), true);
                continue;
            }
            Some(Event::Cut(_)) | None => break Outcome::Crashed,
        };
        let mut left = bytes.len();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            left -= piece.len();
            held.extend(piece);
            if held.len() > MAX_LINE {
                let message = format!(
                    "a result is larger than {MAX_LINE} bytes, and the interpreter's variables are lost"
                );
                return Err(Failure::invalid(message));
            } else if !held.ends_with(b"\n") {
                continue;
            }
            let line = String::from_utf8_lossy(&std::mem::take(&mut held)).into_owned();
            let (stray, message) = line.split_once(&mark).unwrap_or((&line, ""));
            let strays = match (std::mem::take(&mut is_torn), has_begun) {
                (true, _) => Vec::new(),
                (_, true) => printed(stray),
                (_, false) => earlier(stray, id.len()),
            };
            for line in strays {
                let _ = lines.send(line).await;
            }
            match message.trim_end() {
                "" => {}
                "begin" => has_begun = true,
                "end" => {
                    events.leave(left);
                    return Ok(());
                }
                json => _ = lines.send(to_line(json)).await,
            }
        }
    };
    let how = match outcome {
        Outcome::OutOfMemory => "ran out of memory".into(),
        other => format!("ended with status {}", other.exit_code()),
    };
    let message = format!("the interpreter {how}, and its variables are lost. {last_words}");
    Err(Failure::internal(message.trim_end()))
}

/// The output in a line from before this order. Results and errors belong to their own.
fn earlier(line: &str, id_len: usize) -> Vec<Line> {
    let start = line.find(" {\"type\"");
    let start = start.or(["begin", "end"]
        .iter()
        .find_map(|it| line.trim_end().strip_suffix(it)?.strip_suffix(' ').map(str::len)));
    let marked = start.and_then(|start| {
        let (stray, id) = line[..start].split_at_checked(start.checked_sub(id_len)?)?;
        id.bytes().all(|it| it.is_ascii_alphanumeric()).then(|| (stray, line[start..].trim()))
    });
    let (stray, message) = marked.unwrap_or((line, ""));
    let is_output = serde_json::from_str::<Value>(message)
        .is_ok_and(|it| matches!(it["type"].as_str(), Some("stdout" | "stderr")));
    printed(stray).into_iter().chain(is_output.then(|| to_line(message))).collect()
}

fn printed(text: &str) -> Vec<Line> {
    Vec::from_iter((!text.is_empty()).then(|| output("stdout", text)))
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
