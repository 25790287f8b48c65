//! `thawbox bench`.

mod arguments;
mod files;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use thawbox_measure::compare::{Comparison, Verdict};
use thawbox_measure::{Error, Plan, Progress, Result, Results, output};

use self::arguments::Action;
pub use self::arguments::Arguments;
use self::files::read_results;
use crate::FAILURE;
use crate::console::{complain, print, say};
use crate::progress::Meter;
use crate::run::stop_signals;

const MISUSE: u8 = 2;

/// Returns the exit status.
pub fn bench(arguments: &Arguments) -> u8 {
    match act(arguments) {
        Ok(status) => status,
        Err(Error::Engine(error)) => complain(&error),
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
            Ok((found.count(Verdict::Regression) > 0).into())
        }
        Some(Action::Show { result, outputs }) => {
            let results = read_results(result)?;
            outputs.check().and_then(|()| outputs.write(&results))?;
            Ok(print(&output::text(&results)).map(|()| 0)?)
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
    if plan.work.is_some() && plan.peers.is_none() {
        say("no peer runs your work, since some are the bare host; ask for them with --peers");
    }
    // Each live VM takes descriptors. With the lower limit the larger points are left out.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let (results, signal) = run_until_stopped(&plan)?;
    let written = arguments.outputs.write(&results);
    print(&output::text(&results))?;
    written?;
    Ok(match signal {
        0 if results.series.is_empty() || results.thawbox_broke_down() => 1,
        0 => 0,
        signal => 128 + signal,
    })
}

/// Returns the results, and the signal that cut them short or 0. A second signal ends the process.
fn run_until_stopped(plan: &Plan) -> Result<(Results, u8)> {
    let (stop, received) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    for signal in stop_signals() {
        signal_hook::flag::register_conditional_default(signal, stop.clone())
            .and_then(|_| signal_hook::flag::register(signal, stop.clone()))
            .and_then(|_| {
                signal_hook::flag::register_usize(signal, received.clone(), signal as usize)
            })
            .map_err(|cause| thawbox::Error::System { action: "watch for signals", cause })?;
    }

    let style = ProgressStyle::with_template("[{bar:30}] {percent:>3}% {elapsed:>3}  {msg}");
    let bar = ProgressBar::new(1000).with_style(style.expect("it is valid").progress_chars("=> "));
    let mut shown = None;
    let results =
        thawbox_measure::run(plan, &stop, &mut |Progress { part, cache, done, .. }| {
            if shown.replace((part, cache)) != Some((part, cache)) {
                match bar.is_hidden() {
                    true => say(format_args!("{:3.0}% measuring {part}, {cache}", done * 100.0)),
                    false => bar.set_message(format!("{part}, {cache}")),
                }
            }
            bar.set_position(bar.position().max((done * 1000.0) as u64));
        });
    bar.finish_and_clear();
    Ok((results?, received.load(Ordering::Relaxed) as u8))
}
