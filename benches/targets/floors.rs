//! What a piece of work would take if Thawbox and its guest's kernel took no time at all.

use std::time::Duration;

use thawbox::{Command, Options, Sandbox, Template};
use thawbox_benches::{PYTHON, bare, ours, peers};

/// Prints the median nanoseconds of compiling and running its argument, which prints to nowhere.
const IN_PROCESS: &str = "
import os, sys, time
sys.stdout = open(os.devnull, 'w')
def once():
    started = time.perf_counter_ns()
    exec(sys.argv[1], {})
    sys.stdout.flush()
    return time.perf_counter_ns() - started
print(sorted(once() for _ in range(101))[50], file=sys.__stdout__)";

/// What some code needs, whoever runs it.
pub struct Floor {
    /// The page faults that KVM handles for it on a new VM's first CPU, or none where KVM does not tell.
    faults: usize,
    /// Its time in a Python on the host that has just run it.
    python: Duration,
}

impl Floor {
    /// This process must have no other VM.
    pub fn of(template: &Template, (code, answer): (&str, &str)) -> Self {
        let count = |_| {
            let sandbox = Sandbox::start_with(template, Options::default().warm(true));
            let mut sandbox = sandbox.expect("a sandbox starts");
            ours::check(sandbox.run(&Command::code(code)), answer);
            bare::faults_so_far().unwrap_or(0)
        };
        // The first start after a build may be a cold one.
        let faults = (0..3).map(count).min().expect("it is tried");
        let printed = peers::output(&mut peers::process(PYTHON, &["-c", IN_PROCESS, code]));
        let python = Duration::from_nanos(printed.trim().parse().expect("it prints a number"));
        Self { faults, python }
    }

    pub fn new_vm(&self) -> Duration {
        bare::life(self.faults) + self.python
    }

    pub fn new_vm_row(&self) -> String {
        format!(
            "Its floor: a bare VM that takes as many faults ({}), and Python's time",
            self.faults
        )
    }

    pub fn whole_command(&self) -> Duration {
        peers::time(&mut peers::process("true", &[]), "") + self.new_vm()
    }

    pub fn whole_command_row(&self) -> String {
        format!("Its floor: `true`, a bare VM that takes {} faults, and Python's time", self.faults)
    }

    pub fn pool(&self, guest: &mut bare::Guest) -> Duration {
        guest.run_and_rewind() + self.python
    }

    pub fn pool_row(&self) -> String {
        "Its floor: one exit of a bare VM, with new registers, and Python's time".into()
    }
}
