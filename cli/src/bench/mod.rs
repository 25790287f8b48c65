//! `thawbox bench`.

mod arguments;
mod files;

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::thread;

use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::iterator::Signals;
use thawbox_measure::compare::Comparison;
use thawbox_measure::{Error, Plan, Progress, Result, Results, output};

use self::arguments::Action;
pub use self::arguments::Arguments;
use self::files::read_results;
use crate::FAILURE;
use crate::console::{print, report_error, say};
use crate::progress::Meter;
use crate::signals::stop_signals;

const MISUSE: u8 = 2;

/// Returns the exit status.
pub fn bench(arguments: &Arguments) -> u8 {
    match act(arguments) {
        Ok(status) => status,
        Err(Error::Engine(error)) => report_error(&error),
        Err(error) => {
            say(error);
            FAILURE
        }
    }
}

fn act(arguments: &Arguments) -> Result<u8> {
    match &arguments.action {
        None => measure(arguments),
        Some(Action::Compare { before, after, threshold }) => {
            let found = Comparison::new(&read_results(before)?, &read_results(after)?, *threshold)?;
            print(&output::comparison(&found))?;
            Ok((!found.passes()).into())
        }
        Some(Action::Show { result, outputs }) => {
            let results = read_results(result)?;
            outputs.check().and_then(|()| outputs.write(&results)).map(|()| 0)
        }
        Some(Action::Stage { orders, argv }) => {
            say(thawbox_measure::enter_stage(orders, argv));
            Ok(FAILURE)
        }
    }
}

fn measure(arguments: &Arguments) -> Result<u8> {
    let plan = arguments.plan()?;
    if let Err(misuse) = plan.check() {
        say(misuse);
        return Ok(MISUSE);
    }
    arguments.outputs.check()?;
    let mut meter = Meter::new(&plan.template);
    plan.store.open(&plan.template, &mut |progress| meter.show(progress))?;
    drop(meter);
    if plan.work.is_some() && !plan.runs_the_work() {
        say("these parts bring their own work, and do not run yours; `--parts workloads` does");
    }
    if plan.peers.is_none() && plan.needs_named_peers() {
        say("no peer runs your work, since some are the bare host; ask for them with --peers");
    } else if plan.peers.is_none() && plan.template != thawbox::Template::DEFAULT {
        say(
            "the peers run the host's programs; to give them this template's, name them with --peers",
        );
    }
    crate::descriptors::raise_limit();

    let (results, signal) = run_until_stopped(&plan)?;
    crate::policy::settle(plan.inputs.policy.as_ref().map(|(_, tools)| tools));
    arguments.outputs.write(&results)?;
    Ok(match signal {
        0 if results.series.is_empty() || results.thawbox_breakdowns().count() > 0 => 1,
        0 => 0,
        signal => 128 + signal,
    })
}

/// Returns the results, and the signal that cut them short or 0. Only `SIGQUIT` ends it at once,
/// since that leaves the peers' processes and files behind.
fn run_until_stopped(plan: &Plan) -> Result<(Results, u8)> {
    static STOP: AtomicBool = AtomicBool::new(false);
    static SIGNAL: AtomicU8 = AtomicU8::new(0);
    let watch = |mut signals: Signals| {
        thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                SIGNAL.store(signal as u8, Ordering::SeqCst);
                STOP.store(true, Ordering::SeqCst);
                say("stopping once the runs in progress have ended; Ctrl-\\ does not wait");
            }
        })
    };
    let signals = stop_signals().into_iter().filter(|&signal| signal != libc::SIGQUIT);
    let watching = Signals::new(signals).and_then(watch);
    watching.map_err(thawbox::Error::system("watch for signals"))?;

    let style = ProgressStyle::with_template("[{bar:30}] {percent:>3}% {elapsed:>3}  {msg}");
    let bar = ProgressBar::new(1000).with_style(style.expect("it is valid").progress_chars("=> "));
    let mut shown = None;
    let results =
        thawbox_measure::run(plan, &STOP, &mut |Progress { part, cache, done, .. }| {
            if shown.replace((part, cache)) != Some((part, cache)) {
                match bar.is_hidden() {
                    true => say(format_args!("{:3.0}% measuring {part}, {cache}", done * 100.0)),
                    false => bar.set_message(format!("{part}, {cache}")),
                }
            }
            bar.set_position(bar.position().max((done * 1000.0) as u64));
        });
    bar.finish_and_clear();
    Ok((results?, SIGNAL.load(Ordering::SeqCst)))
}
