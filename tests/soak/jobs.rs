//! What is run, and what must come of it. Every run has data of its own, so that no output can pass
//! for another's.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use abi::control;
use abi::layout::{DIRECT_MAP, RAM, STACK_TOP};
use fastrand::Rng;
use thawbox::{Command, Error, Input, Outcome, Output, Report, Result, Sandbox, Stdio};

use crate::places::Place;

/// Only a run that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Sum,
    Echo,
    Marks,
    Failure,
    Filter,
    Pipeline,
    Flood,
    Team,
    Hog,
    Spin,
    Bomb,
    Wreck,
    Cancel,
    Orphan,
}

/// One run of a job.
pub struct Case {
    job: Job,
    pub command: Command,
    stdin: Vec<u8>,
    /// For [`Job::Cancel`], how long it runs.
    delay: Duration,
    outcomes: Vec<Outcome>,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Job {
    /// Each with its share of a thousand runs.
    pub const ALL: [(Self, u32); 14] = [
        (Self::Sum, 680),
        (Self::Echo, 150),
        (Self::Marks, 20),
        (Self::Failure, 45),
        (Self::Filter, 50),
        (Self::Pipeline, 8),
        (Self::Flood, 12),
        (Self::Team, 20),
        (Self::Hog, 1),
        (Self::Spin, 3),
        (Self::Bomb, 2),
        (Self::Wreck, 3),
        (Self::Cancel, 5),
        (Self::Orphan, 1),
    ];

    pub fn describe(self) -> &'static str {
        match self {
            Self::Sum => "Python code prints a sum",
            Self::Echo => "`echo` prints its argument",
            Self::Marks => "Python code finds no trace of an earlier run, and leaves some",
            Self::Failure => "`sh` prints to both streams and exits with a code",
            Self::Filter => "`cat` copies up to 512 KiB of random input",
            Self::Pipeline => "`seq` is piped through `tac`",
            Self::Flood => "Python code prints up to 4 MiB",
            Self::Team => "Python code forks onto every CPU, and adds up the children's sums",
            Self::Hog => "Python code takes memory until it is killed",
            Self::Spin => "Python code spins to its limit on wall or CPU time",
            Self::Bomb => "A fork bomb in `bash` runs to its timeout",
            Self::Wreck => "Python code overwrites its kernel's stack, or the channel's counters",
            Self::Cancel => "A sleep or a spin is cancelled from another thread",
            Self::Orphan => "The run's worker is killed with `SIGKILL`",
        }
    }

    pub fn can_run_in(self, place: Place) -> bool {
        self != Self::Orphan || place == Place::DoomedWorker
    }

    pub fn is_hostile(self) -> bool {
        self >= Self::Hog
    }

    pub fn case(self, random: &mut Rng) -> Case {
        let token = format!("{:016x}\n", random.u64(..));
        let word = token.trim_end();
        let shell = |script: &str| Command::new("sh").args(["-c", script]).clone();
        let short = Some(Duration::from_millis(random.u64(5..40)));
        let mut case = Case {
            job: self,
            command: Command::new("echo").arg(word).clone(),
            stdin: Vec::new(),
            delay: Duration::from_micros(random.u64(..5000)),
            outcomes: vec![Outcome::Exited(0)],
            stdout: token.clone().into(),
            stderr: Vec::new(),
        };
        match self {
            Self::Echo => {}
            Self::Sum => {
                let (start, count) = (random.u64(..1 << 40), random.u64(..1000));
                case.command =
                    Command::code(format!("print(sum(range({start}, {start} + {count})))"));
                case.stdout = format!("{}\n", (start..start + count).sum::<u64>()).into();
            }
            Self::Marks => {
                case.command = Command::code(format!(
                    "import os, sys\n\
                     assert not hasattr(sys, 'mark') and not os.listdir('/tmp')\n\
                     sys.mark = open('/tmp/{word}', 'w')\n\
                     os.remove('/usr/bin/cat')\n\
                     print(*os.listdir('/tmp'))"
                ));
            }
            Self::Failure => {
                let code = random.u8(1..);
                case.command = shell(&format!("echo {word}; echo {code} >&2; exit {code}"));
                (case.outcomes, case.stderr) =
                    (vec![Outcome::Exited(code)], format!("{code}\n").into());
            }
            Self::Filter => {
                case.stdin = vec![0; size_up_to(512 << 10, random)];
                random.fill(&mut case.stdin);
                (case.command, case.stdout) = (Command::new("cat"), case.stdin.clone());
            }
            Self::Pipeline => {
                let first = random.u32(..1 << 30);
                let last = first + random.u32(..3000);
                case.command = shell(&format!("seq {first} {last} | tac"));
                case.stdout =
                    (first..=last).rev().flat_map(|n| format!("{n}\n").into_bytes()).collect();
            }
            Self::Flood => {
                let lines = size_up_to(4 << 20, random) / (100 * token.len());
                case.command = Command::code(format!(
                    "import sys\nfor n in range({lines}): sys.stdout.write(str(n) + '{word}\\n' * 100)"
                ));
                let line = |n| format!("{n}{}", token.repeat(100));
                case.stdout = String::from_iter((0..lines).map(line)).into();
            }
            Self::Team => {
                let count = random.u64(..50_000);
                case.command = Command::code(format!(
                    "import os\n\
                     cpus, (sums, end) = os.sched_getaffinity(0), os.pipe()\n\
                     def work(cpu): os.sched_setaffinity(0, [cpu]); \
                         os.write(end, b'%d ' % sum(range(cpu, {count}, len(cpus)))); os._exit(0)\n\
                     for child in [os.fork() or work(cpu) for cpu in cpus]: os.waitpid(child, 0)\n\
                     print(sum(map(int, os.read(sums, 999).split())))"
                ));
                case.stdout = format!("{}\n", (0..count).sum::<u64>()).into();
            }
            Self::Hog => {
                case.command = Command::code(format!(
                    "print('{word}', flush=True)\nheld = []\nwhile True: held.append(b'x' * 500_000)"
                ));
                case.outcomes = vec![Outcome::OutOfMemory];
            }
            Self::Spin if random.bool() => {
                case.command = Command::code("while True: pass").cpu_time(short).clone();
                case.ends_silently(&[Outcome::CpuTimeout]);
            }
            Self::Spin => {
                case.command = Command::code("while True: pass");
                case.ends_silently(&[Outcome::Timeout]);
            }
            Self::Bomb => {
                let bomb = "exec 2> /dev/null; bomb() { bomb | bomb; }; bomb";
                case.command = Command::new("bash").args(["-c", bomb]).clone();
                case.ends_silently(&[Outcome::Timeout, Outcome::OutOfMemory]);
            }
            Self::Wreck => {
                let parts = [(RAM, 0, STACK_TOP - RAM), (control!(to_host.written), 0x5a, 8)];
                let (start, byte, len) = parts[random.usize(..parts.len())];
                let address = DIRECT_MAP + start;
                case.command = Command::code(format!(
                    "import ctypes\nctypes.memset({address}, {byte}, {len})"
                ));
                case.ends_silently(&[Outcome::Crashed]);
            }
            Self::Cancel => {
                case.command = shell(["sleep 600", "while :; do :; done"][random.usize(..2)]);
                case.ends_silently(&[Outcome::Cancelled]);
            }
            Self::Orphan => case.command = shell(&format!("echo {word}; sleep 600")),
        }
        let is_timed = case.outcomes.contains(&Outcome::Timeout);
        case.command.timeout(if is_timed { short } else { Some(PATIENCE) });
        case
    }
}

/// Each order of magnitude is about as likely as the next.
fn size_up_to(most: usize, random: &mut Rng) -> usize {
    let bound = most >> random.u32(..10);
    random.usize(..=bound)
}

impl Case {
    fn ends_silently(&mut self, outcomes: &[Outcome]) {
        (self.outcomes, self.stdout) = (outcomes.into(), Vec::new());
    }

    /// Runs it, and says what was wrong with the result, if anything.
    pub fn run(&self, sandbox: &mut Sandbox, kill_worker: impl FnMut()) -> Result<Option<String>> {
        let stdio = Stdio::default().stdin(Input::bytes(&self.stdin));
        let report = match self.job {
            Job::Cancel => thread::scope(|scope| {
                let handle = sandbox.handle();
                scope.spawn(move || {
                    thread::sleep(self.delay);
                    handle.cancel();
                });
                sandbox.run_with(&self.command, stdio)
            }),
            Job::Orphan => {
                let stdout = &mut OnOutput(kill_worker);
                return match sandbox.run_with(&self.command, stdio.stdout(Output::Writer(stdout))) {
                    Err(Error::Worker(_)) => Ok(None),
                    other => other.map(|report| Some(format!("it ended as {:?}", report.outcome))),
                };
            }
            _ => sandbox.run_with(&self.command, stdio),
        };
        report.map(|report| self.judge(&report))
    }

    fn judge(
        &self,
        Report { outcome, stdout, stderr, truncated, crash, .. }: &Report,
    ) -> Option<String> {
        let is_right = self.outcomes.contains(outcome)
            && (stdout, stderr) == (&self.stdout, &self.stderr)
            && !truncated;
        (!is_right).then(|| {
            let same = stdout.iter().zip(&self.stdout).take_while(|(a, b)| a == b).count();
            let errors = String::from_utf8_lossy(&stderr[..stderr.len().min(300)]);
            format!(
                "it ended as {outcome:?} with {} of {} bytes, the first {same} right; \
                 stderr {errors:?}, crash {crash:?}, truncated {truncated}",
                stdout.len(),
                self.stdout.len(),
            )
        })
    }
}

/// Calls a function for each piece of output.
struct OnOutput<F>(F);

impl<F: FnMut()> Write for OnOutput<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
