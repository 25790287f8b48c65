//! Some work in the forms that Thawbox and its peers take, and the answer that it must give.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use thawbox::copy::CopyIn;
use thawbox::{Command, Options, Outcome, Report, Runtime, Sandbox, Settings, Template, Transfer};

use crate::error::{Attempt, excerpt};
use crate::programs::Language;
use crate::stage::Stage;
use crate::{Error, Failure, Inputs, Plan, Result, Work};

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

#[derive(Clone)]
pub struct Job {
    pub template: String,
    pub work: Work,
    pub runtime: Runtime,
    /// What a peer's started Python has imported, as the template's has.
    pub preload: Vec<String>,
    /// Where peers look for programs.
    pub path: String,
    /// Programs that a sandbox is given first, by their paths, which are in one folder of the host's.
    pub programs: Vec<(String, Arc<[u8]>)>,
    pub inputs: Inputs,
    /// Those of the inputs, as they were listed at the start.
    pub copies: CopyIn,
    /// The sandbox's files for the peers, once one has needed them. Without it the host's own serve.
    pub stage: Option<Arc<OnceLock<Attempt<Arc<Stage>>>>>,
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
            programs: Vec::new(),
            inputs: plan.inputs.clone(),
            copies: plan.inputs.list_copies(template.settings())?,
            stage: plan.shows_peers_its_files().then(Arc::default),
            timeout: plan.timeout,
            expect: Expect::Exactly(b"2\n".into()),
        };
        let work = plan.work.as_ref().filter(|_| plan.runs_the_work());
        let job = match work.cloned() {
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
        let expect = match (plan.expect.as_ref().filter(|_| plan.runs_the_work()), work) {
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
        let mut sandbox = Sandbox::start_with(template, self.options())?;
        self.provision(&mut sandbox)?;
        stdout_of(sandbox.run(&self.command())?).map_err(Error::Work)
    }

    /// Gives a new sandbox its tools and files.
    pub fn provision(&self, sandbox: &mut Sandbox) -> thawbox::Result<()> {
        self.inputs.policy.iter().try_for_each(|(_, tools)| sandbox.grant(tools))?;
        self.copies.apply(sandbox, Transfer::default())?;
        self.programs.iter().try_for_each(|(path, content)| sandbox.install(path, 0o755, content))
    }

    /// The same job in another template.
    pub fn in_template(&self, template: &Template) -> thawbox::Result<Self> {
        let (settings, stage) = (template.settings(), Some(Arc::default()));
        let (template, copies) = (template.name().into(), self.inputs.list_copies(settings)?);
        Ok(Self { template, runtime: settings.runtime, copies, stage, ..self.clone() })
    }

    /// The same job, for which the peers get the sandbox's files even where the host's would serve.
    /// They then write to memory as a sandbox does, and not to a disk.
    pub fn staged(&self) -> Self {
        Self { stage: Some(self.stage.clone().unwrap_or_default()), ..self.clone() }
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

    pub fn options(&self) -> Options {
        let options = Options::default().warm(matches!(self.work, Work::Code(_)));
        self.inputs.memory.into_iter().fold(options, Options::memory)
    }

    pub fn command(&self) -> Command {
        let mut command = match &self.work {
            Work::Code(code) => Command::code(code.as_str()),
            Work::Command(argv) => Command::new(&argv[0]).args(&argv[1..]).clone(),
        };
        self.inputs.env.iter().for_each(|(name, value)| _ = command.env(name, value));
        command.timeout(Some(self.timeout));
        command
    }

    /// The command that does the same outside Thawbox.
    pub fn argv(&self) -> Vec<String> {
        let interpreter = Language::of(self.runtime).interpreter().map(String::from);
        match &self.work {
            Work::Command(argv) => argv.clone(),
            Work::Code(code) => interpreter.into_iter().chain([code.clone()]).collect(),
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
