//! A job with its options, which is the body of a one-shot request, and the stream that answers it.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use thawbox::{Command, Options, Settings, TerminalSize};
use thawbox_units::Limit;

use crate::fields::{self, Fields};
use crate::{Archive, Bytes, Item, Job};

/// What is left out has the engine's default, or the template's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    #[serde(flatten, skip_deserializing)]
    pub job: Job,
    pub template: Option<String>,
    pub workdir: Option<Bytes>,
    /// A name, `UID` or `UID:GID`, which only a server's lasting sandbox looks up. An older server
    /// refuses the field, and so runs nothing as the wrong user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(deserialize_with = "fields::limit")]
    pub cpu_time: Option<Limit>,
    #[serde(deserialize_with = "fields::size")]
    pub max_output: Option<u64>,
    pub copy_in: Vec<Archive>,
    pub exclude: Vec<String>,
    #[serde(deserialize_with = "fields::size")]
    pub max_copy_size: Option<u64>,
    #[serde(deserialize_with = "fields::limit")]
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
        let options = fields.take()?;
        Ok(Self { job: Job::from_fields(fields)?, ..options })
    }

    /// How to start a sandbox for it, from a template with these settings.
    pub fn options(&self, settings: &Settings) -> Options {
        let options = Options::default().memory(self.memory(settings)).disk(self.disk(settings));
        options.cpus(self.cpus(settings)).warm(self.job.code.is_some())
    }

    pub fn memory(&self, settings: &Settings) -> u64 {
        self.job.memory.unwrap_or(settings.memory)
    }

    pub fn disk(&self, settings: &Settings) -> u64 {
        self.job.disk.unwrap_or(settings.disk_limit(self.memory(settings)))
    }

    pub fn cpus(&self, settings: &Settings) -> u32 {
        self.job.cpus.unwrap_or(settings.cpus)
    }

    /// Where a relative path of the job's starts, from the template's working directory.
    pub fn workdir(&self) -> &Path {
        self.workdir.as_ref().map_or("".as_ref(), Bytes::as_path)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.job.timeout.map_or(Some(Command::DEFAULT_TIMEOUT), |Limit(limit)| limit)
    }

    pub fn copy_timeout(&self) -> Option<Duration> {
        self.copy_timeout.map_or(Some(Command::DEFAULT_TIMEOUT), |Limit(limit)| limit)
    }

    pub fn terminal(&self) -> Option<TerminalSize> {
        self.stream.as_ref()?.terminal
    }

    /// Whether the output is to be in the result.
    pub fn captures(&self) -> bool {
        self.stream.as_ref().is_none_or(|stream| stream.capture)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::Kind;

    fn bytes(random: &mut fastrand::Rng) -> Bytes {
        let letters: [&[u8]; 7] = [b"a", b"\0", b"\xff", "é".as_bytes(), b"\"", b"\n", b"\\"];
        Bytes((0..random.usize(..6)).flat_map(|_| letters[random.usize(..7)]).copied().collect())
    }

    #[test]
    fn a_mistake_is_named_by_its_path() {
        let long = "x".repeat(9999);
        for (field, message) in [
            (r#""args": "-l""#, "`args` must be a list"),
            (r#""files": []"#, "`files` must be an object"),
            (r#""env": {"A": 1}"#, r#"`A` in `env` must be a string or {"base64": "..."}"#),
            (r#""stdin": {"base64": "?"}"#, "`stdin` holds Base64 that is not valid"),
            (r#""cpu_time": -1"#, r#"`cpu_time` cannot be "-1": write a duration"#),
            (r#""stream": {"stdin": 1}"#, "`stdin` in `stream` must be true or false"),
            (r#""copy_in": [{"to": "a"}]"#, "`[0]` in `copy_in` is not valid: missing field"),
            (r#""workdir": "\ud800""#, "`workdir` is not valid"),
            (&format!(r#""stats": "{long}""#), "`stats` must be true or false"),
            (&format!(r#""stream": {{"{long}": 1}}"#), "xxx` in `stream` is not valid: unknown"),
        ] {
            let error = Request::parse(&format!(r#"{{"code": "", {field}}}"#)).unwrap_err();
            assert!(error.contains(message) && error.len() < 400, "{error}");
        }
        assert!(Request::parse(r#"{"code": "", "env": null, "memory": 1e9}"#).is_ok());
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
                cpus: random.bool().then(|| random.u32(..)),
                disk: random.bool().then(|| random.u64(..1 << 50)),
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
