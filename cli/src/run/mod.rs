//! `thawbox run`.

mod arguments;
mod copies;
mod result;
mod signals;
mod stdin;
mod terminal;

use std::io;
use std::os::fd::AsFd;

use thawbox::{Command, Error, Options, Output, Report, Result, Sandbox, Stdio, Store};

pub use self::arguments::Arguments;
use self::copies::Copies;
use self::result::Run;
use self::signals::Signals;
use self::terminal::RawMode;
use crate::console::{complain, print, say};
use crate::progress::Meter;

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> u8 {
    let mut run = Run::default();
    if let Err(error) = execute(arguments, &mut run) {
        run.errors.push(error);
    }
    run.remarks(arguments).into_iter().for_each(say);
    if arguments.json
        && let Err(error) = print(&run.to_json())
    {
        return complain(&error);
    }
    run.exit_code()
}

/// Fills in `run` as far as it gets.
fn execute(arguments: &Arguments, run: &mut Run) -> Result<()> {
    let template = {
        let mut meter = Meter::new(&arguments.template);
        Store::from_env()?.open(&arguments.template, &mut |progress| meter.show(progress))?
    };
    run.memory = arguments.memory.unwrap_or(template.settings().memory);
    let copies = Copies::plan(arguments, template.settings(), run.memory)?;
    let command = arguments.command(template.settings());

    let options = Options::default().memory(run.memory).restore(arguments.restore);
    let mut sandbox = Sandbox::start_with(&template, options)?;
    run.start_time = sandbox.start_time();
    let signals = Signals::watch(sandbox.handle(), arguments.tty)
        .map_err(|cause| Error::System { action: "watch for signals", cause })?;

    let report = copies
        .bring_in(&mut sandbox)
        .and_then(|()| signals.forward_during(|| run_command(&mut sandbox, &command, arguments)));
    run.restore = Some(sandbox.restore());
    if report.as_ref().is_ok_and(|report| report.crash.is_none()) {
        copies.take_out(&mut sandbox, run);
    }
    run.signal = signals.first();
    run.teardown_time = sandbox.teardown();
    run.report = Some(report?);
    Ok(())
}

fn run_command(sandbox: &mut Sandbox, command: &Command, arguments: &Arguments) -> Result<Report> {
    let system = |action| move |cause| Error::System { action, cause };
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let is_interactive = arguments.tty && !arguments.json;
    let _raw_mode =
        is_interactive.then(RawMode::enter).transpose().map_err(system("set up the terminal"))?;

    let mut stdio =
        Stdio::default().stdin(stdin::forward().map_err(system("read standard input"))?);
    if !arguments.json {
        stdio = stdio.stdout(Output::Fd(stdout.as_fd())).stderr(Output::Fd(stderr.as_fd()));
    }
    if arguments.strace {
        stdio = stdio.trace(Output::Fd(stderr.as_fd()));
    }
    sandbox.run_with(command, stdio)
}
