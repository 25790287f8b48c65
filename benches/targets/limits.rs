//! How soon after its limit a greedy program's result is there.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use thawbox::{Command, Options, Outcome, Output, Report, Sandbox, Stdio, Template};
use thawbox_benches::default_template;

use crate::table::{Samples, Table};

const TURNS: usize = 5;
const BUDGET: Duration = Duration::from_millis(100);
const TIME: Duration = Duration::from_millis(500);
const MEMORY: u64 = 256 << 20;

/// Each of these three prints as it goes, so its last output marks when it reached the limit.
const FORK_BOMB: &str = "bomb() { echo; bomb | bomb; } >&2; bomb";
const HOG: &str = "
import os
held = []
while True: held.append(b'x' * 100_000); os.write(2, b'.')";
const DISK_FILLER: &str = "
import os, sys
sys.excepthook = lambda *_: None
file = os.open('file', os.O_CREAT | os.O_WRONLY)
while True: os.write(file, bytes(100_000)); os.write(2, b'.')";

/// A program can write to its kernel. This one points the breakpoint's gate, whose address is from
/// `guest/abi`, at `jmp $`, and so enters ring 0, where interrupts are off.
const MASKED_SPIN: &str = r"
import ctypes, mmap, struct
code = mmap.mmap(-1, 4096, prot=7)
code.write(b'\xcc\xeb\xfe')
start = ctypes.addressof(ctypes.c_char.from_buffer(code))
gate = (ctypes.c_char * 16).from_address(0xffff_9008_0004_1100 + 3 * 16)
_, selector, kind, _, _ = struct.unpack('<4HQ', gate)
assert (selector, kind >> 8) == (0x10, 0xee), 'the gate has moved'
spin = start + 1
gate[:] = struct.pack('<4HQ', spin & 0xffff, selector, kind, spin >> 16 & 0xffff, spin >> 32)
ctypes.CFUNCTYPE(None)(start)()";

pub fn limits(table: &mut Table) {
    let template = default_template();
    let bash = |script| Command::new("bash").args(["-c", script]).clone();
    let mut row = |work: &str, overshoot: &dyn Fn() -> Duration| {
        let worst = Samples::of((0..TURNS).map(|_| overshoot())).quantile(1.0);
        table.compare((&format!("{work}, worst of {TURNS}"), worst), ("the budget", BUDGET), 1.0);
    };

    for (name, command, outcome) in [
        ("`-m 256M`: a fork bomb", bash(FORK_BOMB), Outcome::OutOfMemory),
        ("`-m 256M`: a memory hog", Command::code(HOG), Outcome::OutOfMemory),
        ("`--disk 256M`: a disk filler", Command::code(DISK_FILLER), Outcome::Exited(1)),
    ] {
        row(&format!("Past {name}"), &|| past_size(&template, &command, outcome));
    }
    for (name, mut command) in [
        ("a fork bomb", bash(FORK_BOMB)),
        ("an endless printer", Command::new("yes")),
        ("a spin with interrupts off", Command::code(MASKED_SPIN)),
    ] {
        command.timeout(Some(TIME));
        row(&format!("Past `--timeout`: {name}"), &|| {
            run(&template, 4 * MEMORY, &command, Outcome::Timeout).wall_time - TIME
        });
    }
    let spin = Command::code(MASKED_SPIN).cpu_time(Some(TIME)).clone();
    row("Past `--cpu-time`: a spin with interrupts off", &|| {
        run(&template, MEMORY, &spin, Outcome::CpuTimeout).cpu_time - TIME
    });
}

fn past_size(template: &Template, command: &Command, outcome: Outcome) -> Duration {
    let (started, mut last) = (Instant::now(), LastWrite(None));
    let mut sandbox = start(template, MEMORY, command);
    let report = sandbox.run_with(command, Stdio::default().stderr(Output::Writer(&mut last)));
    let overshoot = last.0.unwrap_or(started).elapsed();
    check(report, outcome);
    overshoot
}

fn run(template: &Template, memory: u64, command: &Command, outcome: Outcome) -> Report {
    check(start(template, memory, command).run(command), outcome)
}

fn start(template: &Template, memory: u64, command: &Command) -> Sandbox {
    let options = Options::default().memory(memory).disk(memory).warm(command.is_code());
    Sandbox::start_with(template, options).unwrap_or_else(|error| panic!("{error}"))
}

fn check(report: thawbox::Result<Report>, outcome: Outcome) -> Report {
    let report = report.unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(report.outcome, outcome, "{}", String::from_utf8_lossy(&report.stderr));
    report
}

/// Notes only when it was last written to.
struct LastWrite(Option<Instant>);

impl Write for LastWrite {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = Some(Instant::now());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
