//! The peers' side.

use std::ffi::OsStr;
use std::process::Command;
use std::time::{Duration, Instant};

use thawbox_measure::Workdir;

use crate::SYSTEM_PATH;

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

/// What a process prints. It must succeed.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).expect("it prints text")
}

/// An empty folder for work on the host.
pub fn workdir() -> Workdir {
    Workdir::new_in(std::env::temp_dir()).expect("there is a temporary folder")
}

/// A started Python that forks for each piece of code: the same as `thawbox bench` has.
pub struct ForkServer(thawbox_measure::ForkServer);

impl ForkServer {
    /// Starts it, with `modules` loaded.
    pub fn start(modules: &[String]) -> Self {
        let timeout = Duration::from_secs(60);
        let server = thawbox_measure::ForkServer::start(SYSTEM_PATH, modules, workdir(), timeout);
        Self(server.unwrap_or_else(|failure| panic!("the fork server: {failure}")))
    }

    /// The time until the fork has been waited for, by the server's clock. It must print `expected`.
    pub fn time(&mut self, (code, expected): (&str, &str)) -> Duration {
        let (time, stdout) = self.0.time(code).unwrap_or_else(|it| panic!("{code}\n{it}"));
        assert_eq!(String::from_utf8_lossy(&stdout), expected, "{code}");
        time
    }
}
