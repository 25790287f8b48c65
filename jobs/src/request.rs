//! The body of a one-shot request: a job, and what `thawbox batch` would take from its options.

use serde::{Deserialize, Serialize};
use thawbox::TerminalSize;

use crate::quantity::{self, Limit};
use crate::{Archive, Bytes, Fields, Item, Job};

/// Each file has five.
const MAX_COPIED_ITEMS: usize = 2_500_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Request {
    #[serde(flatten)]
    pub job: Job,
    pub template: Option<String>,
    pub workdir: Option<Bytes>,
    pub cpu_time: Option<Limit>,
    pub max_output: Option<u64>,
    pub copy_in: Vec<Archive>,
    pub exclude: Vec<String>,
    pub max_copy_size: Option<u64>,
    pub copy_timeout: Option<Limit>,
    /// Asks for [`Event`]s in place of one result.
    pub stream: Option<Stream>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Stream {
    /// Standard input goes on after the job's, until a [`Message`] ends it.
    pub stdin: bool,
    /// The output stays in the result, and makes no events.
    pub capture: bool,
    pub terminal: Option<TerminalSize>,
    pub copy_out: Vec<Bytes>,
    /// The command is not run.
    pub copies_only: bool,
}

/// A line of a streamed answer. They come in this order.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// What a [`Message`] is addressed to.
    Id(String),
    Stdout(Bytes),
    Stderr(Bytes),
    /// Of the copy under way. A file's `Data` follows it.
    Entry(Item),
    Data(Bytes),
    /// The end of one copy, and the reason if it failed.
    Copied(Option<String>),
    /// What a person should be told that the output does not say.
    Remark(String),
    Result(Box<serde_json::value::RawValue>),
}

/// What a client tells a streamed run.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Message {
    pub stdin: Bytes,
    pub end_stdin: bool,
    pub signal: Option<u8>,
    pub terminal: Option<TerminalSize>,
    pub cancel: bool,
}

impl Request {
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut fields = Fields::of(json)?;
        let stream = "an object with any of stdin, capture, terminal, copy_out and copies_only";
        Ok(Self {
            template: fields.take("template", "a template's name")?,
            workdir: fields.take("workdir", "a path")?,
            cpu_time: fields.take_quantity("cpu_time", quantity::limit)?,
            max_output: fields.take_quantity("max_output", quantity::size)?,
            copy_in: fields
                .take_up_to(MAX_COPIED_ITEMS, "copy_in", "a list of archives")?
                .unwrap_or_default(),
            exclude: fields.take("exclude", "a list of patterns")?.unwrap_or_default(),
            max_copy_size: fields.take_quantity("max_copy_size", quantity::size)?,
            copy_timeout: fields.take_quantity("copy_timeout", quantity::limit)?,
            stream: fields.take("stream", stream)?,
            job: Job::take(fields)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::archive::Kind;

    fn bytes(random: &mut fastrand::Rng) -> Bytes {
        let letters: [&[u8]; 7] = [b"a", b"\0", b"\xff", "é".as_bytes(), b"\"", b"\n", b"\\"];
        Bytes((0..random.usize(..6)).flat_map(|_| letters[random.usize(..7)]).copied().collect())
    }

    #[test]
    fn a_request_comes_through_json_unchanged() {
        for seed in 0..300 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let limit =
                Limit(random.bool().then(|| Duration::from_millis(random.u64(1..1 << 30) * 125)));
            let (path, content) = (bytes(random), bytes(random));
            let item = Item {
                path,
                kind: Kind::File,
                mode: 0o640,
                modified_ns: random.i64(..),
                content,
                size: None,
            };
            let job = Job {
                code: Some(bytes(random)),
                args: Some(vec![bytes(random)]),
                stdin: bytes(random),
                env: [("A".into(), bytes(random))].into(),
                timeout: Some(limit),
                memory: Some(random.u64(..1 << 50)),
                ..Job::default()
            };
            let copy_in =
                vec![Archive { to: bytes(random), name: bytes(random), entries: vec![item] }];
            let request =
                Request { job, copy_in, workdir: Some(bytes(random)), ..Request::default() };
            assert_eq!(Request::parse(&serde_json::to_string(&request).unwrap()), Ok(request));
        }
    }
}
