//! Runs one line in a sandbox of the pool, and writes its result.

use std::io::Write;

use serde::Serialize;
use thawbox::copy::{CopyIn, Exclude};
use thawbox::{
    Command, Error, Input, Jail, Pool, PoolOptions, Result, Sandbox, Stdio, Tools, Transfer,
};
use thawbox_jobs::{Collected, Job, Object, Rules, Run};

use super::Arguments;
use super::job::Id;
use super::remote::RemoteRunner;
use super::schedule::{Answer, Output};
use crate::sandbox::SandboxOptions;

/// What a result holds besides its id, its output and its files.
const RESULT_COST: usize = 512;

pub enum Runner {
    Local(Box<LocalRunner>),
    Remote(Box<RemoteRunner>),
}

pub struct LocalRunner {
    options: SandboxOptions,
    collecting: Rules,
    pool: Pool,
    copy_in: CopyIn,
}

#[derive(Serialize)]
struct Record<'a> {
    /// It comes first, which is how `--resume` knows the start of a result that was cut.
    id: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(flatten)]
    object: Object<'a>,
    #[serde(flatten)]
    collected: Option<Collected>,
}

impl Runner {
    pub fn new(arguments: Arguments, jobs: usize, tools: Option<&Tools>) -> Result<Self> {
        Ok(match &arguments.remote {
            Some(url) => Self::Remote(RemoteRunner::new(url, &arguments)?.into()),
            None => Self::Local(LocalRunner::new(arguments, jobs, tools)?.into()),
        })
    }

    pub fn answer(&self, number: u64, id: Id, job: Result<Job, String>) -> Answer {
        let (mut run, mut collected) = (Run::default(), None);
        let job = job.map_err(|reason| Error::InvalidInput(format!("line {number}: {reason}")));
        let error = match self {
            Self::Local(local) => {
                job.and_then(|job| local.execute(&job, &mut run, &mut collected)).err()
            }
            Self::Remote(remote) => match job.and_then(|job| remote.answer(number, &id, job)) {
                Ok(answer) => return answer,
                Err(error) => Some(error),
            },
        };
        run.errors.extend(error);
        let is_error = run.is_error();
        let size = RESULT_COST
            + id.as_ref().map_or(0, |id| id.get().len())
            + run.report.as_ref().map_or(0, |report| report.stdout.len() + report.stderr.len())
            + collected.as_ref().map_or(0, Collected::size);
        // As JSON it could be seven times as large, so it is not encoded before it is written.
        let write = Box::new(move |output: &mut Output| {
            let (line, object) = (is_error.then_some(number), run.to_object());
            serde_json::to_writer(&mut *output, &Record { id, line, object, collected })?;
            output.write_all(b"\n")
        });
        Answer { size, is_error, write }
    }
}

impl LocalRunner {
    fn new(arguments: Arguments, jobs: usize, tools: Option<&Tools>) -> Result<Self> {
        let options = arguments.sandbox;
        let template = options.open_template()?;
        let copy_in = options.plan_copy_in(template.settings())?;
        let collecting = Rules {
            max_bytes: arguments.max_copy_size,
            limit: Transfer::default().timeout(arguments.copy_timeout.0),
            exclude: Exclude::new(&options.exclude)?,
        };
        // Code and commands start from different snapshots, and a thread keeps a VM for each.
        let mut pool = PoolOptions::default().size(2 * jobs);
        let would_open_every_file =
            !options.copy_in.is_empty() && !Jail::is_turned_off() && !Jail::can_limit_copies();
        if tools.is_some() || jobs > PoolOptions::VMS_PER_PROCESS || would_open_every_file {
            // The workers jail themselves. This process must stay able to replace them.
            pool = crate::workers::pool(pool, tools)?;
        } else if !Jail::is_turned_off() {
            Jail::new().allow_pool(&template, options.restore)?.allow_copy_in(&copy_in).enter()?;
        }
        let pool = Pool::new(&template, pool)?;
        Ok(Self { options, collecting, pool, copy_in })
    }

    /// Fills in `run` and `collected` as far as it gets.
    fn execute(&self, job: &Job, run: &mut Run, collected: &mut Option<Collected>) -> Result<()> {
        let settings = self.pool.template().settings();
        let command = job.to_command(settings, |command| self.options.apply(command));
        let memory = job.memory.unwrap_or(self.options.memory(settings));
        let mut sandbox = self.pool.start(self.options.start(&command, memory))?;
        run.start_time = sandbox.start_time();
        let result = self.use_sandbox(&mut sandbox, job, &command, run, collected);
        run.restore = Some(sandbox.restore());
        run.teardown_time = sandbox.teardown();
        result
    }

    fn use_sandbox(
        &self,
        sandbox: &mut Sandbox,
        job: &Job,
        command: &Command,
        run: &mut Run,
        collected: &mut Option<Collected>,
    ) -> Result<()> {
        let workdir = self.options.workdir();
        self.copy_in.apply(sandbox, Transfer::default())?;
        job.put_files(sandbox, self.pool.template().settings(), workdir)?;
        let stdio = Stdio::default().stdin(Input::bytes(&job.stdin.0));
        let report = run.report.insert(sandbox.run_with(command, stdio)?);
        job.collect(sandbox, workdir, &self.collecting, report, collected)
    }
}
