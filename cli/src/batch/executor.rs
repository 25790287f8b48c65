//! Runs one line, in a sandbox of the pool or on a server, and writes its result.

use std::io::Write;

use serde::Serialize;
use thawbox::copy::CopyIn;
use thawbox::{Error, Jail, Pool, PoolOptions, Result, Stdio, Tools};
use thawbox_jobs::{FrontEnd, Inputs, Job, Object, Request, Run, Runner};

use super::job::Id;
use super::schedule::{Answer, Output};
use super::{Arguments, remote};
use crate::remote::Remote;
use crate::sandbox::SandboxOptions;
use crate::workers;

/// What a result holds besides its id, its output and its files.
const RESULT_COST: usize = 512;

pub struct Executor {
    arguments: Arguments,
    backend: Backend,
}

enum Backend {
    Local(Pool, CopyIn),
    Remote(Remote),
}

#[derive(Serialize)]
struct Record<'a> {
    /// It comes first, which is how `--resume` knows the start of a result that was cut.
    id: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(flatten)]
    object: Object<'a>,
}

impl Executor {
    pub fn new(arguments: Arguments, jobs: usize, tools: Option<&Tools>) -> Result<Self> {
        let backend = match &arguments.remote {
            Some(url) => Backend::Remote(Remote::fresh(url, &arguments.sandbox)?),
            None => open_pool(&arguments.sandbox, jobs, tools)?,
        };
        Ok(Self { arguments, backend })
    }

    pub fn answer(&self, number: u64, id: Id, job: Result<Job, String>) -> Answer {
        let request = (job.map(|job| self.arguments.request(job)))
            .map_err(|reason| Error::InvalidInput(format!("line {number}: {reason}")));
        let run = match &self.backend {
            Backend::Local(pool, copy_in) => request.and_then(|it| self.run(it, pool, copy_in)),
            Backend::Remote(server) => {
                match request.and_then(|it| remote::answer(server, &it, number, &id)) {
                    Ok(answer) => return answer,
                    Err(error) => Err(error),
                }
            }
        };
        let run = run.unwrap_or_else(Run::from);
        let size = RESULT_COST + id.as_ref().map_or(0, |id| id.get().len()) + run.size();
        let is_error = run.is_error();
        // As JSON it could be seven times as large, so it is not encoded before it is written.
        let write = Box::new(move |output: &mut Output| {
            let (line, object) = (is_error.then_some(number), run.to_object());
            serde_json::to_writer(&mut *output, &Record { id, line, object })?;
            output.write_all(b"\n")
        });
        Answer { size, is_error, write }
    }

    fn run(&self, request: Request, pool: &Pool, copy_in: &CopyIn) -> Result<Run> {
        let settings = pool.template().settings();
        let options = request.options(settings).restore(self.arguments.sandbox.restore);
        let mut runner = Runner::new(request, settings, FrontEnd::Batch)?;
        let mut sandbox = pool.start(options)?;
        let run = runner.run(&mut sandbox, Inputs::Host(copy_in), |session, command, stdin| {
            session.run_with(command, Stdio::default().stdin(stdin))
        });
        Ok(Run { teardown_time: sandbox.teardown(), ..run })
    }
}

/// Unless its guests go to workers, this process enters the jail.
fn open_pool(options: &SandboxOptions, jobs: usize, tools: Option<&Tools>) -> Result<Backend> {
    let template = options.open_template()?;
    let copy_in = options.plan_copy_in(template.settings())?;
    // Code and commands start from different snapshots, and a thread keeps a VM for each.
    let mut pool = PoolOptions::default().size(2 * jobs);
    let fits_jail = workers::jail_can_limit(!options.copy_in.is_empty(), false);
    if tools.is_some() || jobs > PoolOptions::VMS_PER_PROCESS || !fits_jail {
        // The workers jail themselves. This process must stay able to replace them.
        pool = workers::pool(pool, tools)?;
    } else if !Jail::is_turned_off() {
        Jail::new().allow_pool(&template, options.restore)?.allow_copy_in(&copy_in).enter()?;
    }
    Ok(Backend::Local(Pool::new(&template, pool)?, copy_in))
}
