//! Whatever can run a job: Thawbox in each of its ways, and each kind of peer.

mod child;
pub mod container;
pub mod firecracker;
pub mod fork;
mod fork_server;
mod ours;
pub mod plain;

use std::any::Any;
use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub use self::child::{Child, process};
pub use self::fork_server::ForkServer;
use crate::error::Attempt;
use crate::job::{Expect, Job};
use crate::{Cache, Failure, Phase, Plan, page_cache};

/// One run.
pub struct Life {
    pub started: Instant,
    pub phases: Vec<(Phase, Duration)>,
    pub stdout: Vec<u8>,
    pub restored_by: Option<&'static str>,
}

impl Life {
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
    fn run(&self) -> Attempt<Life>;

    /// The same for a job that differs only in its [source](Job::source).
    fn run_instead(&self, _job: &Job) -> Attempt<Life> {
        Err(Failure::new("it can do only the work that it was prepared for"))
    }

    /// Runs the job up to its first line of output, or further, and keeps what it ran in.
    fn hold(&self) -> Attempt<(Life, Held)>;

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
    pub fn enter(&self, name: &str, subject: impl Subject + 'static) -> Attempt<Entrant> {
        let mut entrant = Entrant {
            name: name.into(),
            typical: Duration::MAX,
            expect: subject.own_answer().unwrap_or_else(|| self.job.expect.clone()),
            subject: Box::new(subject),
            cache: self.cache,
        };
        let started = Instant::now();
        for _ in (0..5).take_while(|&done| done == 0 || started.elapsed().as_millis() < 100) {
            entrant.typical = entrant.typical.min(entrant.run()?.whole());
        }
        Ok(entrant)
    }

    /// A folder for one subject.
    fn folder(&self) -> Attempt<TempDir> {
        Ok(TempDir::with_prefix_in("", self.scratch)?)
    }
}

/// A subject whose every answer is checked.
pub struct Entrant {
    pub name: String,
    /// About how long one run takes.
    pub typical: Duration,
    subject: Box<dyn Subject>,
    expect: Expect,
    cache: Cache,
}

impl Entrant {
    pub fn run(&self) -> Attempt<Life> {
        if self.cache == Cache::Cold {
            self.subject.snapshots().iter().try_for_each(|path| page_cache::evict(path))?;
        }
        let life = self.subject.run()?;
        self.expect.check(&life.stdout).map(|()| life)
    }

    pub fn run_instead(&self, job: &Job) -> Attempt<Life> {
        let life = self.subject.run_instead(job)?;
        job.expect.check(&life.stdout).map(|()| life)
    }

    pub fn hold(&self) -> Attempt<(Life, Held)> {
        let (life, held) = self.subject.hold()?;
        self.expect.check(&life.stdout).map(|()| (life, held))
    }
}
