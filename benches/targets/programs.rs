//! What programs pay for running in a sandbox, once it has started.

use std::time::Duration;

use thawbox::{Command, Options, Sandbox};
use thawbox_benches::{PYTHON, default_template, or_in_trial, ours, peers};

use crate::table::{Table, alternate};

pub fn computation(table: &mut Table) {
    let template = default_template();
    let in_sandbox = |command: &Command, expected: &str| {
        ours::in_new_vm(&template, Options::default(), command, expected).whole()
    };

    let steps = or_in_trial(10_000_000, 1000);
    let code = &format!("x = 1\nfor i in range({steps}): x = (x * 31 + i) % 1_000_003\nprint(x)");
    let mut native = peers::process(PYTHON, &["-c", code]);
    let answer = output_of(&mut native);
    let [ours, theirs] = alternate(
        7,
        [&mut || in_sandbox(Command::new("python3").args(["-c", code]), &answer), &mut || {
            peers::time(&mut native, &answer)
        }],
    );
    table.compare(("Pure computation in Python", &ours), ("the host", &theirs), 1.05);
}

/// The last line of a peer's output, which the others must match.
fn output_of(command: &mut std::process::Command) -> String {
    peers::output(command).lines().last().expect("the work prints something").to_owned() + "\n"
}

pub fn scaling(table: &mut Table) {
    let template = default_template();
    for (kind, count) in [("files", 3000), ("processes", 50), ("mappings", 3000)] {
        let count = or_in_trial(count, 2);
        let time = |count: u32| {
            let mut command = Command::code(include_str!("scaling.py"));
            let mut sandbox = Sandbox::start_with(&template, Options::default().memory(16 << 30));
            let sandbox = sandbox.as_mut().unwrap_or_else(|error| panic!("{error}"));
            let report = ours::check(sandbox.run(command.args([kind, &count.to_string()])), "\n");
            let nanoseconds = String::from_utf8_lossy(&report.stdout).trim().parse();
            Duration::from_nanos(nanoseconds.expect("the program prints its time"))
        };
        let [many, few] = alternate(3, [&mut || time(10 * count), &mut || time(count)]);
        let (work, peer) = (format!("{} {kind}", 10 * count), format!("{count} {kind}"));
        // Growth by 10 is the aim; caches that overflow add to it, and a square would give 100.
        table.compare((&work, &many), (&peer, &few), 20.0);
    }
}
