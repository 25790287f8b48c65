//! A request to `/run_code`, and its run in a sandbox.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use thawbox::{Command, Error, Input, Options, Runtime, Session, Stdio, Template};

use super::language::Language;
use super::verdict::Verdict;
use crate::failure::Result;
use crate::service::Service;

/// What a sandbox needs beyond its job's memory, for its kernel and the files in RAM.
const OVERHEAD: u64 = 32 << 20;

/// The least in which a runtime can be warm.
const MIN_MEMORY: u64 = 96 << 20;

/// The most output that is kept of one step. A loop that prints is a common wrong answer.
const MAX_OUTPUT: u64 = 16 << 20;

/// The most that the fetched files come to.
const MAX_FETCHED: u64 = Command::DEFAULT_MAX_CAPTURED;

/// verl gives up 10 s after the sum of a job's limits, and must hear from the server before then.
const SPARE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct Job {
    code: String,
    language: Language,
    stdin: Option<String>,
    #[serde(default)]
    compile_timeout: Seconds,
    #[serde(default)]
    run_timeout: Seconds,
    /// Anything but a positive number means no limit of its own.
    #[serde(rename = "memory_limit_MB")]
    memory_limit: Option<i64>,
    #[serde(default)]
    files: BTreeMap<String, Option<Content>>,
    #[serde(default)]
    fetch_files: Vec<String>,
}

struct Seconds(Duration);

/// A file's bytes, from Base64.
struct Content(Vec<u8>);

impl Job {
    /// The sandbox that it needs.
    pub fn options(&self, service: &Service, template: &Template) -> Result<Options> {
        let options = Options::default().warm(self.language.suits(template.settings().runtime));
        let Some(limit) = self.memory() else { return Ok(options) };
        let limit = service.check_memory(limit, template)?;
        Ok(options.memory((limit + OVERHEAD).max(MIN_MEMORY)))
    }

    /// How long it may wait for a sandbox.
    pub fn patience(&self) -> Duration {
        SPARE.saturating_add(self.compile_timeout.0).saturating_add(self.run_timeout.0)
    }

    /// Takes its steps as far as they succeed. None may have more wall time than `longest`.
    pub fn run(self, session: &mut Session, runtime: Runtime, longest: Duration) -> Verdict {
        let mut verdict = Verdict::default();
        if let Err(error) = self.take_steps(session, runtime, longest, &mut verdict) {
            verdict.fail(&error);
        }
        verdict
    }

    fn take_steps(
        &self,
        session: &mut Session,
        runtime: Runtime,
        longest: Duration,
        verdict: &mut Verdict,
    ) -> thawbox::Result<()> {
        let (file, is_warm) = (self.language.file(), self.language.suits(runtime));
        for (name, content) in &self.files {
            content
                .iter()
                .try_for_each(|it| thawbox_jobs::put_file(session, name.as_ref(), &it.0))?;
        }
        // A runtime saves its code by itself, but not beside the other files.
        if !is_warm || !self.files.is_empty() {
            session.write(file, &self.code)?;
        }
        let names = self.files.keys().map(String::as_str);
        let (compile, mut run) = self.language.commands(&self.code, names);
        if is_warm {
            run = Command::script(file, self.code.as_str());
        }
        // As in SandboxFusion, where deep recursion works once there is a limit on memory.
        self.memory().into_iter().for_each(|bytes| _ = run.stack(bytes));

        let mut step = |mut command: Command, Seconds(limit): &Seconds, input: &str| {
            command.own_time(Some(*limit)).timeout(Some(longest)).max_output(MAX_OUTPUT);
            session.run_with(&command, Stdio::default().stdin(Input::bytes(input.as_bytes())))
        };
        if let Some(compile) = compile {
            verdict.compiled(step(compile, &self.compile_timeout, "")?)?;
        }
        if verdict.is_success() {
            verdict.ran(step(
                run,
                &self.run_timeout,
                self.stdin.as_deref().unwrap_or_default(),
            )?)?;
        }
        self.fetch(session, verdict)
    }

    /// A name that is no file is left out.
    fn fetch(&self, session: &mut Session, verdict: &mut Verdict) -> thawbox::Result<()> {
        let mut room = MAX_FETCHED;
        for name in &self.fetch_files {
            match session.read(name, room) {
                Ok(bytes) => {
                    room -= bytes.len() as u64;
                    verdict.files.insert(name.clone(), BASE64_STANDARD.encode(bytes));
                }
                Err(Error::GuestFile { cause, .. }) if cause.kind() == ErrorKind::FileTooLarge => {
                    verdict.remark(format!("{name} is left out: the files may have 64 MiB in all"));
                }
                Err(Error::GuestFile { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn memory(&self) -> Option<u64> {
        self.memory_limit.filter(|&it| it > 0).map(|it| (it as u64).saturating_mul(1 << 20))
    }
}

impl Default for Seconds {
    fn default() -> Self {
        Self(Duration::from_secs(10))
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = Duration::try_from_secs_f64(f64::deserialize(deserializer)?);
        time.map(Self).map_err(|_| D::Error::custom("a timeout must be seconds, and not negative"))
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut text = String::deserialize(deserializer)?;
        // Many encoders break their lines.
        text.retain(|it| !it.is_ascii_whitespace());
        let refuse = |cause| D::Error::custom(format!("a file is not valid Base64: {cause}"));
        BASE64_STANDARD.decode(text).map(Self).map_err(refuse)
    }
}
