//! The peers' side.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::{PYTHON, SYSTEM_PATH};

/// A plain process, with the environment that a sandbox has.
pub fn process(program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    // One that is not installed fails when it is run, and is then listed.
    let found = thawbox_measure::process(&program, SYSTEM_PATH);
    let mut command = found.unwrap_or_else(|_| Command::new(program));
    command.args(arguments);
    command
}

/// `argv` under bubblewrap, with every namespace of its own and a read-only root.
pub fn bubblewrap(argv: &[&str]) -> Command {
    let walls = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"];
    process("bwrap", &[&walls, argv].concat())
}

/// `argv` under gVisor, with no network, and with its writes kept in memory as a sandbox's are.
pub fn gvisor(argv: &[&str]) -> Command {
    process("runsc", &[&["--network=none", "--rootless", "do"], argv].concat())
}

/// Why `command` does not work on this host, if it does not.
pub fn failure(command: &mut Command) -> Option<String> {
    match command.output() {
        Ok(output) if output.status.success() => None,
        Ok(output) => Some(String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ")),
        Err(cause) => Some(format!("{}: {cause}", command.get_program().display())),
    }
}

/// The time from a process's start until it has been waited for. Its output must end with `expected`.
pub fn time(command: &mut Command, expected: &str) -> Duration {
    let started = Instant::now();
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let elapsed = started.elapsed();
    assert!(output.status.success() && output.stdout.ends_with(expected.as_ref()), "{output:?}");
    elapsed
}

/// A started Python that forks for each piece of code, and so never runs any itself.
pub struct ForkServer(Child);

impl ForkServer {
    /// Starts it.
    pub fn start() -> Self {
        let mut command = process(PYTHON, &["-c", include_str!("fork_server.py")]);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("Python starts"))
    }

    /// The time from the fork until the child has been waited for, as the server measures it. The
    /// code is one line, and prints the one line `expected`.
    pub fn time(&mut self, (code, expected): (&str, &str)) -> Duration {
        writeln!(self.0.stdin.as_mut().expect("it is piped"), "{code}").expect("the server reads");
        let mut lines = BufReader::new(self.0.stdout.as_mut().expect("it is piped")).lines();
        let mut line = || lines.next().and_then(Result::ok).expect("the server answers");
        assert_eq!(line(), expected.trim_end());
        Duration::from_nanos(line().parse().expect("the server gives a number"))
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        // This closes its input first, at which it ends.
        let _ = self.0.wait();
    }
}
