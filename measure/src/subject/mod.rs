//! Whatever can run a job: Thawbox in each of its ways, and each kind of peer.

mod child;
pub mod container;
pub mod firecracker;
pub mod fork;
mod fork_server;
mod ours;
mod peers;
pub mod plain;

use std::any::Any;
use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use thawbox::{Sandbox, Transfer};

pub use self::child::Child;
pub use self::fork_server::ForkServer;
use crate::error::Attempt;
use crate::job::{Expect, Job};
use crate::stage::Stage;
use crate::{Cache, Failure, Phase, Plan, page_cache};

/// One run's times and output.
pub struct Timing {
    pub started: Instant,
    pub phases: Vec<(Phase, Duration)>,
    pub stdout: Vec<u8>,
    pub restored_by: Option<&'static str>,
}

impl Timing {
    /// Each phase is given by its end, and the first began at `started`.
    fn new(started: Instant, ends: &[(Phase, Instant)], stdout: Vec<u8>) -> Self {
        let mut last = started;
        let lengths = ends.iter().map(|&(phase, end)| {
            let end = end.max(last);
            (phase, end - std::mem::replace(&mut last, end))
        });
        Self { started, phases: lengths.collect(), stdout, restored_by: None }
    }

    pub fn whole(&self) -> Duration {
        self.phases.iter().map(|(_, time)| *time).sum()
    }
}

/// A read with a timeout is not restarted, and even io_uring's tidying up can interrupt it.
fn read_some(mut socket: &UnixStream, buffer: &mut [u8]) -> Attempt<usize> {
    loop {
        match socket.read(buffer) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                return Err(Failure::new("it ran out of time (--timeout)"));
            }
            read => return Ok(read?),
        }
    }
}

/// A sandbox or process that lives until this is dropped.
pub type Held = Box<dyn Any>;

pub trait Subject: Sync {
    /// Runs the job in a fresh sandbox or process, and gives everything back.
    fn run(&self) -> Attempt<Timing>;

    /// The same for a job that differs only in its [source](Job::source).
    fn run_instead(&self, _job: &Job) -> Attempt<Timing> {
        Err(Failure::new("it can do only the work that it was prepared for"))
    }

    /// Runs the job up to its first line of output, or further, and keeps what it ran in.
    fn hold(&self) -> Attempt<(Timing, Held)>;

    /// The files and folders that it restores from.
    fn snapshots(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// What it must print, if it does other work than the job.
    fn own_answer(&self) -> Option<Expect> {
        None
    }
}

/// What a subject is prepared for.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub plan: &'a Plan,
    pub job: &'a Job,
    pub cache: Cache,
    pub scratch: &'a Path,
    /// A sandbox's limit, instead of the template's.
    pub memory: Option<u64>,
    /// How many will be held at once, if any.
    pub held: Option<usize>,
}

impl Setup<'_> {
    /// The first runs are not counted: they show that the subject works, and fill the caches.
    pub fn warm_up(&self, name: &str, subject: impl Subject + 'static) -> Attempt<Runner> {
        let mut runner = Runner {
            name: name.into(),
            typical: Duration::MAX,
            expect: subject.own_answer().unwrap_or_else(|| self.job.expect.clone()),
            subject: Box::new(subject),
            cache: self.cache,
        };
        let started = Instant::now();
        for _ in (0..5).take_while(|&done| done == 0 || started.elapsed().as_millis() < 100) {
            runner.typical = runner.typical.min(runner.run()?.whole());
        }
        Ok(runner)
    }

    /// The files that the peers must be shown, unless the host's own are the same.
    pub fn stage(self) -> Attempt<Option<Arc<Stage>>> {
        let Self { plan, job, scratch, .. } = self;
        let unpack = || {
            let template = plan.store.open(&job.template, &mut |_| {})?;
            let mut sandbox = Sandbox::start_with(&template, job.options())?;
            job.copies.apply(&mut sandbox, Transfer::default())?;
            let (tree, mut settings) = (sandbox.tree(scratch)?, template.settings().clone());
            settings.env.extend(job.inputs.env.iter().cloned());
            Stage::new(tree, settings, &job.copies, scratch, &plan.program).map(Arc::new)
        };
        job.stage.as_ref().map(|stage| stage.get_or_init(unpack).clone()).transpose()
    }

    /// A folder for one subject.
    fn folder(&self) -> Attempt<TempDir> {
        Ok(TempDir::with_prefix_in("", self.scratch)?)
    }
}

/// A subject whose every answer is checked.
pub struct Runner {
    pub name: String,
    /// About how long one run takes.
    pub typical: Duration,
    subject: Box<dyn Subject>,
    expect: Expect,
    cache: Cache,
}

impl Runner {
    pub fn run(&self) -> Attempt<Timing> {
        if self.cache == Cache::Cold {
            self.subject.snapshots().iter().try_for_each(|path| page_cache::evict(path))?;
        }
        let timing = self.subject.run()?;
        self.expect.check(&timing.stdout).map(|()| timing)
    }

    pub fn run_instead(&self, job: &Job) -> Attempt<Timing> {
        let timing = self.subject.run_instead(job)?;
        job.expect.check(&timing.stdout).map(|()| timing)
    }

    pub fn hold(&self) -> Attempt<(Timing, Held)> {
        let (timing, held) = self.subject.hold()?;
        self.expect.check(&timing.stdout).map(|()| (timing, held))
    }
}
