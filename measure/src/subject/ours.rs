//! Thawbox, in each of its ways.

use std::path::PathBuf;
use std::time::Instant;

use thawbox::{Command, Options, Pool, PoolOptions, Sandbox, Store, Template};

use super::plain::Plain;
use super::{Held, Runner, Setup, Subject, Timing};
use crate::error::Attempt;
use crate::job::{Job, stdout_of};
use crate::{Cache, Inputs, Phase, Way, Work, page_cache};

impl Setup<'_> {
    pub fn ours(self, way: Way) -> Attempt<Runner> {
        let (store, job) = (&self.plan.store, self.job);
        let open = || store.open(&job.template, &mut |_| {});
        let options = self.memory.into_iter().fold(job.options(), Options::memory);
        let (source, options) = match (way, self.cache) {
            (Way::Cli, _) => return self.warm_up(way.name(), self.cli()?),
            (Way::Pool, _) => {
                let large = |size| PoolOptions::default().size(size).worker(&self.plan.program);
                let pool = Pool::new(&open()?, self.held.map_or_else(PoolOptions::default, large))?;
                (Source::Pool(pool), options)
            }
            (Way::NewVm(mode), Cache::Warm) => (Source::Template(open()?), options.restore(mode)),
            (Way::NewVm(mode), Cache::Cold) => {
                (Source::Store(store.clone()), options.restore(mode))
            }
        };
        let library = Library { source, options, command: job.command(), job: job.clone() };
        self.warm_up(way.name(), library)
    }

    fn cli(self) -> Attempt<Plain> {
        let (store, Job { template, work, inputs, .. }) = (&self.plan.store, self.job);
        let (verb, work) = match work {
            Work::Code(code) => ("eval", vec!["-c".into(), code.clone()]),
            Work::Command(argv) => ("run", [&["--".into()], &argv[..]].concat()),
        };
        let program = self.plan.program.to_string_lossy();
        let start = [&program, verb, "--timeout=0", "-T", template].map(String::from);
        let options =
            Inputs { memory: self.memory.or(inputs.memory), ..inputs.clone() }.to_options()?;
        let options = options.into_iter().map(|option| option.to_string_lossy().into());
        let mut plain =
            Plain::new(self, &[], start.into_iter().chain(options).chain(work).collect())?;
        if inputs.policy.is_some() {
            // A policy takes its secrets from there.
            plain.variables.extend(std::env::vars_os());
        }
        plain.variables.push(("THAWBOX_HOME".into(), std::path::absolute(store.path())?.into()));
        plain.snapshots.push(page_cache::folder_of(store, template));
        Ok(plain)
    }
}

enum Source {
    /// The template is opened for each run and closed after it, which empties its memfd.
    Store(Store),
    Template(Template),
    Pool(Pool),
}

struct Library {
    source: Source,
    options: Options,
    command: Command,
    job: Job,
}

impl Library {
    fn start(&self, ends: &mut Vec<(Phase, Instant)>) -> Attempt<Sandbox> {
        let mut sandbox = match &self.source {
            Source::Store(store) => {
                let template = store.open(&self.job.template, &mut |_| {})?;
                ends.push((Phase::Open, Instant::now()));
                Sandbox::start_with(&template, self.options)?
            }
            Source::Template(template) => Sandbox::start_with(template, self.options)?,
            Source::Pool(pool) => pool.start(self.options)?,
        };
        self.job.provision(&mut sandbox)?;
        ends.push((Phase::Start, Instant::now()));
        Ok(sandbox)
    }

    /// Runs `command`, and then hands its sandbox to `end`.
    fn live<T>(&self, command: &Command, end: fn(Sandbox) -> T) -> Attempt<(Timing, T)> {
        let (mut ends, started) = (Vec::with_capacity(4), Instant::now());
        let mut sandbox = self.start(&mut ends)?;
        let report = sandbox.run(command)?;
        ends.push((Phase::Run, Instant::now()));
        let restore = sandbox.restore();
        let rest = end(sandbox);
        ends.push((Phase::Teardown, Instant::now()));
        let restored_by = Some(if restore.rewound { "rewind" } else { restore.mode.name() });
        Ok((Timing { restored_by, ..Timing::new(started, &ends, stdout_of(report)?) }, rest))
    }
}

impl Subject for Library {
    fn run(&self) -> Attempt<Timing> {
        Ok(self.live(&self.command, drop)?.0)
    }

    fn run_instead(&self, job: &Job) -> Attempt<Timing> {
        Ok(self.live(&job.command(), drop)?.0)
    }

    fn hold(&self) -> Attempt<(Timing, Held)> {
        self.live(&self.command, |sandbox| Box::new(sandbox) as Held)
    }

    fn snapshots(&self) -> Vec<PathBuf> {
        match &self.source {
            Source::Store(store) => vec![page_cache::folder_of(store, &self.job.template)],
            _ => Vec::new(),
        }
    }
}
