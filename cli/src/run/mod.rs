//! `thawbox run`.

mod arguments;
pub mod copies;
mod jail;
mod research;
mod signals;
pub mod stdin;
mod streams;
pub mod terminal;

use thawbox::{Command, Error, Outcome, Report, Result, Sandbox, Stdio, Store, Workers};
use thawbox_jobs::{Bytes, Job, Run, to_line};

pub use self::arguments::{Arguments, RunOptions};
use self::copies::Copies;
pub use self::signals::{GRACE, Signals, Target, stop_signals};
use self::streams::Streams;
use self::terminal::RawMode;
use crate::console::{complain, print, say};
use crate::remote::{self, Plan, Remote};
use crate::{policy, workers};

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> u8 {
    let args = Some(arguments.command.iter().map(Bytes::from).collect());
    run_job(&arguments.options, || Ok(Job { args, ..Job::default() }))
}

/// Runs the job, here or on a server, and reports it. Returns the exit status.
pub fn run_job(options: &RunOptions, job: impl FnOnce() -> Result<Job>) -> u8 {
    let job = || job().map(|job| Job { stats: options.stats, ..job });
    let Some(url) = &options.remote else { return run_here(options, job) };
    remote::run(options.json, || {
        Ok(Plan {
            job: Some(job()?),
            remote: Remote::fresh(url, &options.sandbox)?,
            has_terminal: options.tty,
            outward: copies::plan_out(options)?,
            copy_timeout: Some(options.copy_timeout),
        })
    })
}

fn run_here(options: &RunOptions, job: impl FnOnce() -> Result<Job>) -> u8 {
    options.research.check(options.sandbox.restore).unwrap_or_else(|misuse| misuse.exit());
    let mut run = Run::default();
    let mut signals = None;
    if let Err(error) = execute(options, job, &mut run, &mut signals) {
        run.errors.push(error);
    }
    if let Some(signals) = signals {
        signals.begin_report();
    }
    let unknown =
        run.report.iter().map(|report| &report.unknown_syscalls).find(|it| !it.is_empty());
    if let Some(numbers) = unknown.filter(|_| options.strace) {
        say(format_args!("system calls that the sandbox lacks: {numbers:?}"));
    }
    run.remarks(options.sandbox.limits(options.json)).into_iter().for_each(say);
    if options.stats && run.report.is_some() {
        crate::console::show_stats(run.to_object().stats, options.json);
    }
    if options.json
        && let Err(error) = print(&to_line(&run.to_object()))
    {
        return complain(&error);
    }
    run.exit_code()
}

/// Fills in `run` and `signals` as far as it gets.
fn execute(
    options: &RunOptions,
    job: impl FnOnce() -> Result<Job>,
    run: &mut Run,
    signals: &mut Option<Signals>,
) -> Result<()> {
    options.snapshot.as_deref().map_or(Ok(()), Store::check_name)?;
    let workers = start_worker(options)?;
    let tools = options.sandbox.policy.load()?;
    let mut template = options.sandbox.open_template()?;
    if let Some(workers) = &workers {
        template = template.in_workers(workers);
    }
    let settings = template.settings();
    run.memory = options.sandbox.memory(settings);
    let copies = Copies::plan(options, settings)?;
    let command = job()?.to_command(settings, |command| options.apply(command, settings));

    // A stored sandbox has a runtime waiting only if this one has, and has kept it.
    let is_stored = options.snapshot.is_some();
    let start = options.sandbox.start(&command, run.memory).warm(command.is_code() || is_stored);
    let (mut sandbox, trace) = options.research.start(&template, start, options.sandbox.restore)?;
    run.start_time = sandbox.start_time();
    if is_stored {
        sandbox.keep_warm()?;
    }
    let streams = Streams::open();
    match &tools {
        Some(tools) => sandbox.grant(tools)?,
        None => jail::enter(&mut sandbox, options, &copies)?,
    }
    let watched = Signals::watch(sandbox.handle(), options.tty)
        .map_err(|cause| Error::System { action: "watch for signals", cause })?;
    let signals = &*signals.insert(watched);

    let report = copies.bring_in(&mut sandbox).and_then(|()| {
        signals.forward_during(|| run_command(&mut sandbox, &command, options, &streams))
    });
    run.restore = Some(sandbox.restore());
    run.errors.extend(trace.and_then(|trace| trace.write(&mut sandbox).err()));
    copies.take_out(&mut sandbox, &report, signals, run);
    if let Some(name) = &options.snapshot {
        match &report {
            Ok(report) if report.outcome == Outcome::Exited(0) => {
                run.errors.extend(sandbox.snapshot(&Store::from_env()?, name).err());
            }
            _ => run.notes.push(format!("{name:?} was not stored, as the command failed")),
        }
    }
    run.signal = signals.first();
    run.teardown_time = sandbox.teardown();
    policy::settle(tools.as_ref());
    run.report = Some(report?);
    Ok(())
}

/// `None` if the guest can run in this process, which is then jailed.
fn start_worker(options: &RunOptions) -> Result<Option<Workers>> {
    if options.sandbox.policy.policy.is_none() && !jail::would_open_every_file(options) {
        return Ok(None);
    }
    let workers = Workers::new(workers::this_program()?);
    workers.start_early(options.sandbox.restore);
    Ok(Some(workers))
}

fn run_command(
    sandbox: &mut Sandbox,
    command: &Command,
    options: &RunOptions,
    streams: &Streams,
) -> Result<Report> {
    let system = |action| move |cause| Error::System { action, cause };
    let is_interactive = options.tty && !options.json;
    let _raw_mode =
        is_interactive.then(RawMode::enter).transpose().map_err(system("set up the terminal"))?;

    let mut stdio =
        Stdio::default().stdin(stdin::forward().map_err(system("read standard input"))?);
    if !options.json {
        stdio = stdio.stdout(streams.stdout.output()).stderr(streams.stderr.output());
    }
    if options.strace {
        stdio = stdio.trace(streams.stderr.output());
    }
    sandbox.run_with(command, stdio)
}
