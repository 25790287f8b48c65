//! Some work in the forms that Thawbox and its peers take, and the answer that it must give.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use thawbox::{Command, Outcome, Report, Runtime, Sandbox, Settings, Template};

use crate::error::{Attempt, excerpt};
use crate::{Error, Failure, Plan, Result, Work};

/// What a run's standard output must be.
#[derive(Clone, Debug)]
pub enum Expect {
    Exactly(Vec<u8>),
    Containing(String),
}

impl Expect {
    pub fn check(&self, stdout: &[u8]) -> Attempt<()> {
        let show = |bytes| excerpt(&String::from_utf8_lossy(bytes));
        let wanted = match self {
            Self::Exactly(bytes) if bytes != stdout => format!("{:?}", show(bytes)),
            Self::Containing(text) if !String::from_utf8_lossy(stdout).contains(text) => {
                format!("anything with {text:?}")
            }
            _ => return Ok(()),
        };
        Err(Failure(format!("wrong answer: it printed {:?}, and not {wanted}", show(stdout))))
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    pub template: String,
    pub work: Work,
    pub runtime: Runtime,
    /// What a peer's started Python has imported, as the template's has.
    pub preload: Vec<String>,
    /// Where peers look for programs.
    pub path: String,
    /// A program that a sandbox is given first, under the name that the command has.
    pub program: Option<&'static [u8]>,
    pub timeout: Duration,
    pub expect: Expect,
}

impl Job {
    /// The plan's work. The user's is tried in a sandbox, to learn its answer.
    pub fn of(plan: &Plan, template: &Template, stop: &AtomicBool) -> Result<Self> {
        let Settings { runtime, host_python, preload, .. } = template.settings();
        let sum = match runtime {
            Runtime::Python => Work::Code("print(1+1)".into()),
            Runtime::Node => Work::Code("console.log(1+1)".into()),
            _ => Work::Command(vec!["echo".into(), "2".into()]),
        };
        let folders = host_python.iter().map(String::as_str).chain(["/usr/bin:/bin"]);
        let job = Self {
            template: plan.template.clone(),
            work: sum,
            runtime: *runtime,
            preload: Vec::new(),
            path: Vec::from_iter(folders).join(":"),
            program: None,
            timeout: plan.timeout,
            expect: Expect::Exactly(b"2\n".into()),
        };
        let job = match plan.work.clone() {
            Some(work) => Self { work, preload: preload.clone(), ..job },
            None => job,
        };
        let answer = || -> Result<Vec<u8>> {
            if stop.load(Ordering::Relaxed) {
                return Err(thawbox::Error::Cancelled.into());
            }
            job.answer(template)
        };
        let first = answer()?;
        let expect = match (&plan.expect, &plan.work) {
            (Some(text), _) => Expect::Containing(text.clone()),
            (None, None) => job.expect.clone(),
            (None, Some(_)) if answer()? == first => Expect::Exactly(first.clone()),
            (None, Some(_)) => {
                let remedy = "name a part that does not with --expect TEXT";
                return Err(Error::Work(Failure(format!("its output varies; {remedy}"))));
            }
        };
        expect.check(&first).map_err(Error::Work)?;
        Ok(Self { expect, ..job })
    }

    /// What it prints in a new VM.
    pub fn answer(&self, template: &Template) -> Result<Vec<u8>> {
        let report = Sandbox::start_with(template, self.options())?.run(&self.command())?;
        stdout_of(report).map_err(Error::Work)
    }

    /// Its code, or its command's last argument.
    pub fn source(&self) -> &str {
        match &self.work {
            Work::Code(code) => code,
            Work::Command(argv) => argv.last().map_or("", String::as_str),
        }
    }

    /// Work of the benchmark's own, in the same template.
    pub fn replaced_by(&self, work: Work, expect: Expect) -> Self {
        Self { work, expect, preload: Vec::new(), ..self.clone() }
    }

    /// Its code, if that is Python.
    pub fn python(&self) -> Option<&str> {
        match &self.work {
            Work::Code(code) if self.runtime == Runtime::Python => Some(code),
            _ => None,
        }
    }

    pub fn options(&self) -> thawbox::Options {
        thawbox::Options::default().warm(matches!(self.work, Work::Code(_)))
    }

    pub fn command(&self) -> Command {
        let mut command = match &self.work {
            Work::Code(code) => Command::code(code.as_str()),
            Work::Command(argv) => Command::new(&argv[0]).args(&argv[1..]).clone(),
        };
        command.timeout(Some(self.timeout));
        command
    }

    /// The command that does the same outside Thawbox.
    pub fn argv(&self) -> Vec<String> {
        let option = if self.runtime == Runtime::Node { "-e" } else { "-c" };
        match &self.work {
            Work::Command(argv) => argv.clone(),
            Work::Code(code) => {
                self.interpreter().into_iter().chain([option, code]).map(Into::into).collect()
            }
        }
    }

    /// What runs the template's code outside Thawbox.
    pub fn interpreter(&self) -> Option<&'static str> {
        match self.runtime {
            Runtime::Python => Some("python3"),
            Runtime::Node => Some("node"),
            _ => None,
        }
    }

    pub fn describe(&self) -> String {
        let quoted = |word: &String| match word.is_empty() || word.contains(char::is_whitespace) {
            true => format!("{word:?}"),
            false => word.clone(),
        };
        match &self.work {
            Work::Code(code) => code.clone(),
            Work::Command(argv) => Vec::from_iter(argv.iter().map(quoted)).join(" "),
        }
    }
}

/// The output of a run that succeeded.
pub fn stdout_of(report: Report) -> Attempt<Vec<u8>> {
    let ended = match report.outcome {
        Outcome::Exited(0) if !report.truncated => return Ok(report.stdout),
        Outcome::Exited(0) => "printed more than 64 MiB".into(),
        Outcome::Timeout => "ran out of time (--timeout)".into(),
        Outcome::OutOfMemory => "ran out of memory".into(),
        Outcome::Crashed => format!("crashed the sandbox ({})", report.crash.unwrap_or_default()),
        outcome => format!("ended with status {}", outcome.exit_code()),
    };
    Err(Failure::of_run(&ended, &report.stderr))
}
