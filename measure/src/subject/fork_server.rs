//! A Python that has started, and forks for one piece of code at a time. `fork_server.py` has the
//! other side.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Child, Setup, Timing};
use crate::error::Attempt;
use crate::process;
use crate::stage::{Side, Stage};
use crate::{Failure, Phase, Workdir};

/// What the server writes after a fork's output, and before its status and time.
const ENDED: &[u8] = b"\0ended\0";
const TRAILER: usize = ENDED.len() + 20;

/// A bare loop of `fork`, `exec(code)` and `wait`, which times itself.
pub struct ForkServer {
    python: Child,
    files: Files,
    timeout: Duration,
}

/// What each fork finds as it was at the start.
enum Files {
    Empty(Workdir),
    Staged(Arc<Stage>),
}

impl ForkServer {
    /// Starts the `python3` in `path`, and has it import `modules`. `timeout` is for each step.
    pub fn start(
        path: &str,
        modules: &[String],
        workdir: Workdir,
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let mut python = process("python3", path)?;
        Self::around(workdir.enter(&mut python), modules, Files::Empty(workdir), timeout)
    }

    /// One with the modules, files and variables of the setup's job.
    pub(super) fn for_job(setup: Setup) -> Attempt<Self> {
        let job = setup.job;
        if let Some(stage) = setup.stage()? {
            let mut launcher = stage.command(Side::Inside)?;
            return Self::around(
                launcher.arg("python3"),
                &job.preload,
                Files::Staged(stage),
                job.timeout,
            );
        }
        let (mut python, workdir) =
            (process("python3", &job.path)?, Workdir::new_in(setup.scratch)?);
        workdir.enter(&mut python).envs(job.inputs.env.clone());
        Self::around(&mut python, &job.preload, Files::Empty(workdir), job.timeout)
    }

    fn around(
        python: &mut Command,
        modules: &[String],
        files: Files,
        timeout: Duration,
    ) -> Attempt<Self> {
        python.args(["-c", include_str!("fork_server.py")]).args(modules);
        let start = if matches!(files, Files::Staged(_)) { Child::launch } else { Child::spawn };
        let mut python = start(python, timeout)?;
        python.await_text("ready\n")?;
        python.stdout();
        Ok(Self { python, files, timeout })
    }

    /// Runs `code` in an empty folder. Returns the time from before it was compiled until its fork
    /// had been waited for, and its output.
    pub fn time(&mut self, code: &str) -> Result<(Duration, Vec<u8>), Failure> {
        self.run(code).map(|timing| (timing.whole(), timing.stdout))
    }

    /// The request's way there and back is left out, as a call of the library has none.
    pub(super) fn run(&mut self, code: &str) -> Attempt<Timing> {
        let started = Instant::now();
        let mut printed = self.ask("run", code, |stdout| !stdout.is_empty())?;
        let (stdout, status, time) = self.await_end()?;
        if status != 0 {
            return Err(self.python.failure(&format!("ended with status {status}")));
        }
        match &self.files {
            Files::Empty(workdir) => workdir.clear()?,
            Files::Staged(stage) => stage.reset(self.python.id())?,
        }
        printed = printed.min(started + time);
        Ok(Timing::new(
            started,
            &[(Phase::Run, printed), (Phase::Teardown, started + time)],
            stdout,
        ))
    }

    /// Runs `code` up to its first line, with input that never comes.
    pub(super) fn hold(&mut self, code: &str) -> Attempt<Timing> {
        let started = Instant::now();
        let printed = self.ask("hold", code, |stdout| stdout.contains(&b'\n'))?;
        Ok(Timing::new(started, &[(Phase::Run, printed)], self.python.stdout()))
    }

    /// Ends one fork that is held.
    pub(super) fn release(&mut self) -> Attempt<()> {
        self.ask("release", "", |_| true)?;
        self.await_end().map(drop)
    }

    /// Returns when the output had become `enough`.
    fn ask(&mut self, verb: &str, code: &str, enough: fn(&[u8]) -> bool) -> Attempt<Instant> {
        self.python.renew(self.timeout);
        self.python.send(format!("{verb} {}\n{code}", code.len()).as_bytes())?;
        self.python.await_output(&enough)?;
        Ok(Instant::now())
    }

    /// A fork's output, status and time.
    fn await_end(&mut self) -> Attempt<(Vec<u8>, i32, Duration)> {
        self.python.await_output(&|stdout| trailer(stdout).is_some())?;
        let mut stdout = self.python.stdout();
        let (status, time) = trailer(&stdout).expect("it was waited for");
        stdout.truncate(stdout.len() - TRAILER);
        Ok((stdout, status, time))
    }
}

fn trailer(stdout: &[u8]) -> Option<(i32, Duration)> {
    let figures = str::from_utf8(stdout.last_chunk::<TRAILER>()?.strip_prefix(ENDED)?).ok()?;
    let (status, time) = figures.trim_start().split_once(' ')?;
    Some((status.parse().ok()?, Duration::from_nanos(time.trim_start().parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(modules: &[String], timeout: Duration) -> ForkServer {
        let workdir = Workdir::new_in(std::env::temp_dir()).unwrap();
        ForkServer::start("/usr/bin:/bin", modules, workdir, timeout).unwrap()
    }

    #[test]
    fn each_fork_has_the_modules_and_nothing_of_the_last() {
        let mut server = start(&["decimal".into()], Duration::from_secs(60));
        let code = "import os, sys\n\
            print('decimal' in sys.modules, hasattr(os, 'é'), os.listdir(), repr(sys.stdin.read()))\n\
            os.é = 1; os.makedirs('a/b'); open('c', 'w'); sys.exit()";
        for _ in 0..2 {
            assert_eq!(server.time(code).unwrap().1, b"True False [] ''\n");
        }
        assert_eq!(server.time("print('x' * 200_000, end='')").unwrap().1.len(), 200_000);
        assert_eq!(server.time("").unwrap().1, b"");
    }

    #[test]
    fn a_fork_that_fails_is_no_time() {
        let mut server = start(&[], Duration::from_secs(60));
        for (code, reason) in [
            ("1/0", "it ended with status 1: ZeroDivisionError('division by zero')"),
            ("raise SystemExit(3)", "it ended with status 1: SystemExit(3)"),
            ("import os; os.kill(os.getpid(), 9)", "it ended with status -9"),
        ] {
            assert_eq!(server.time(code).unwrap_err().0, reason);
        }
    }

    #[test]
    fn a_held_fork_lives_until_it_is_released() {
        let mut server = start(&[], Duration::from_secs(60));
        let pid = server.hold("import os; print(os.getpid(), flush=True); input()").unwrap().stdout;
        let process = std::path::Path::new("/proc").join(str::from_utf8(&pid).unwrap().trim());
        assert_eq!(server.time("print(2)").unwrap().1, b"2\n");
        assert!(process.exists());
        server.release().unwrap();
        assert!(!process.exists());
    }
}
