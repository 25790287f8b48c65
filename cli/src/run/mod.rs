//! `thawbox run`.

mod arguments;
mod copies;
mod ports;
mod research;

use thawbox::{
    Command, Input, Jail, Outcome, Report, Result, Sandbox, Session, Stdio, Store, Workers,
};
use thawbox_jobs::{Bytes, FrontEnd, Inputs, Job, Request, Run, Runner, to_line};

pub use self::arguments::{Arguments, RunOptions};
use self::copies::Copies;
use crate::console::{print, report_error, say, show_stats};
use crate::remote::{self, Plan, Remote};
use crate::signals::Signals;
use crate::stdio::stdin;
use crate::stdio::streams::Streams;
use crate::stdio::terminal::RawMode;
use crate::{policy, workers};

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> u8 {
    let args = Some(arguments.command.iter().map(Bytes::from).collect());
    run_job(&arguments.options, || Ok(Job { args, ..Job::default() }))
}

/// Runs the job, here or on a server, and reports it. Returns the exit status.
pub fn run_job(options: &RunOptions, job: impl FnOnce() -> Result<Job>) -> u8 {
    let request = || job().map(|job| options.request(job));
    let Some(url) = &options.remote else { return run_here(options, request) };
    remote::run(options.json, || {
        ports::refuse_on_server(&options.publish)?;
        Ok(Plan {
            request: request()?,
            remote: Remote::fresh(url, &options.sandbox)?,
            outward: copies::plan_out(options)?,
        })
    })
}

fn run_here(options: &RunOptions, request: impl FnOnce() -> Result<Request>) -> u8 {
    options.research.check(options.sandbox.restore).unwrap_or_else(|misuse| misuse.exit());
    let mut signals = None;
    let run = execute(options, request, &mut signals).unwrap_or_else(Run::from);
    if let Some(signals) = signals {
        signals.begin_report();
    }
    let unknown =
        run.report.iter().map(|report| &report.unknown_syscalls).find(|it| !it.is_empty());
    if let Some(numbers) = unknown.filter(|_| options.strace) {
        say(format_args!("system calls that the sandbox lacks: {numbers:?}"));
    }
    run.remarks().into_iter().for_each(say);
    if options.stats && run.report.is_some() {
        show_stats(run.to_object().stats, options.json);
    }
    if options.json
        && let Err(error) = print(&to_line(&run.to_object()))
    {
        return report_error(&error);
    }
    run.exit_code()
}

/// Fails if the job cannot be started. It sets `signals` once they are watched.
fn execute(
    options: &RunOptions,
    request: impl FnOnce() -> Result<Request>,
    signals: &mut Option<Signals>,
) -> Result<Run> {
    options.snapshot.as_deref().map_or(Ok(()), Store::check_name)?;
    let workers = start_worker(options)?;
    let tools = options.sandbox.policy.load()?;
    let mut template = options.sandbox.open_template()?;
    if let Some(workers) = &workers {
        template = template.in_workers(workers);
    }
    let settings = template.settings();
    let copies = Copies::plan(options, settings)?;
    let mut runner = Runner::new(request()?, settings, FrontEnd::Command)?;

    let (mode, is_stored) = (options.sandbox.restore, options.snapshot.is_some());
    let start = runner.request().options(settings).restore(mode);
    // A stored sandbox has a runtime waiting only if this one has, and has kept it.
    let start = if is_stored { start.warm(true) } else { start };
    let (mut sandbox, trace) = match options.research.is_asked_for() {
        true => options.research.start(&template, start, mode)?,
        false => (Sandbox::start_with(&template, start)?, None),
    };
    if is_stored {
        sandbox.keep_warm()?;
    }
    ports::open(&options.publish, &mut sandbox)?;
    let streams = Streams::open();
    match &tools {
        Some(tools) => sandbox.grant(tools)?,
        // No jail can tell the name of one attribute from another's, so the guest is in a worker.
        None if options.copy_attributes => {}
        None => enter_jail(&mut sandbox, options, &copies)?,
    }
    let signals = &*signals.insert(Signals::watch(sandbox.handle(), options.tty)?);

    let mut run = runner.run(&mut sandbox, Inputs::Host(&copies.inward), |session, command, _| {
        signals.forward_during(|| run_command(session, command, options, &streams))
    });
    run.errors.extend(trace.and_then(|trace| trace.write(&mut sandbox).err()));
    ports::close(&options.publish, &mut sandbox, &mut run);
    copies.copy_out(&mut sandbox, signals, &mut run);
    if let Some(name) = &options.snapshot {
        if run.report.as_ref().is_some_and(|report| report.outcome == Outcome::Exited(0)) {
            run.errors.extend(Store::from_env().and_then(|it| sandbox.snapshot(&it, name)).err());
        } else {
            run.notes.push(format!("{name:?} was not stored, as the command failed"));
        }
    }
    run.signal = signals.first();
    run.teardown_time = sandbox.teardown();
    policy::settle(tools.as_ref());
    Ok(run)
}

/// `None` if the guest can run in this process, which is then jailed.
fn start_worker(options: &RunOptions) -> Result<Option<Workers>> {
    let has_copies = !options.sandbox.copy_in.is_empty() || !options.copy_out.is_empty();
    if options.sandbox.policy.policy.is_none()
        && !options.copy_attributes
        && workers::jail_can_limit(has_copies, options.snapshot.is_some())
    {
        return Ok(None);
    }
    let workers = Workers::new(workers::this_program()?);
    // A worker's jail depends on the volumes, which are not open yet.
    if options.sandbox.volumes.is_empty() {
        Store::from_env()?.start_early(&workers, options.sandbox.restore);
    }
    Ok(Some(workers))
}

/// Confines this process to running `sandbox`, whose guest has yet to run.
fn enter_jail(sandbox: &mut Sandbox, options: &RunOptions, copies: &Copies) -> Result<()> {
    if Jail::is_turned_off() {
        return Ok(());
    }
    sandbox.prime()?;
    let mut jail = Jail::new();
    copies.allow_in(jail.allow_sandbox(sandbox))?;
    if !options.publish.is_empty() {
        jail.allow_ports();
    }
    if options.tty {
        jail.allow_terminal();
    }
    if options.snapshot.is_some() {
        jail.allow_snapshots(&Store::from_env()?)?;
    }
    jail.enter()
}

fn run_command(
    session: &mut Session,
    command: &Command,
    options: &RunOptions,
    streams: &Streams,
) -> Result<Report> {
    let _raw_mode = RawMode::enter(options.tty && !options.json)?;
    let mut stdio = Stdio::default();
    if stdin::is_available() {
        let (input, writer) = Input::pipe();
        stdin::forward_to(writer)?;
        stdio = stdio.stdin(input);
    }
    if !options.json {
        stdio = stdio.stdout(streams.stdout.output()).stderr(streams.stderr.output());
    }
    if options.strace {
        stdio = stdio.trace(streams.stderr.output());
    }
    session.run_with(command, stdio)
}
