//! Thawbox's side, through the library and as a command.

use std::time::{Duration, Instant};

use thawbox::{Command, Options, Outcome, Pool, PoolOptions, Report, Sandbox, Template};

use crate::{peers, profile_folder, store};

/// The two parts of a sandbox's life.
pub struct Life {
    /// From the call that starts it until the command's result is there.
    pub to_result: Duration,
    /// Until everything has been given back, or until a pool's VM is rewound.
    pub teardown: Duration,
}

impl Life {
    /// Both together.
    pub fn whole(self) -> Duration {
        self.to_result + self.teardown
    }
}

/// The whole `thawbox` command, with the benchmarks' store.
pub fn command(arguments: &[&str]) -> std::process::Command {
    let mut command = peers::process(profile_folder().join("thawbox"), arguments);
    command.env("THAWBOX_HOME", store().path());
    command
}

/// A pool of one VM.
pub fn pool_of_one(template: &Template) -> Pool {
    Pool::new(template, PoolOptions::default().size(1)).expect("a pool can be made")
}

/// Runs `command` in a new VM. Its output must end with `expected`.
pub fn in_new_vm(template: &Template, options: Options, command: &Command, expected: &str) -> Life {
    live(|| Sandbox::start_with(template, options.warm(command.is_code())), command, expected)
}

/// The same in a pool's VM.
pub fn in_pool(pool: &Pool, command: &Command, expected: &str) -> Life {
    live(|| pool.start(Options::default().warm(command.is_code())), command, expected)
}

fn live(start: impl Fn() -> thawbox::Result<Sandbox>, command: &Command, expected: &str) -> Life {
    let started = Instant::now();
    let mut sandbox = start().unwrap_or_else(|error| panic!("{error}"));
    let report = sandbox.run(command);
    let life = Life { to_result: started.elapsed(), teardown: sandbox.teardown() };
    check(report, expected);
    life
}

/// Panics unless the command succeeded and its output ends with `expected`.
pub fn check(report: thawbox::Result<Report>, expected: &str) -> Report {
    let report = report.unwrap_or_else(|error| panic!("{error}"));
    let is_right =
        report.outcome == Outcome::Exited(0) && report.stdout.ends_with(expected.as_ref());
    let [stdout, stderr] = [&report.stdout, &report.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(is_right, "{:?}: {stdout}{stderr}", report.outcome);
    report
}
