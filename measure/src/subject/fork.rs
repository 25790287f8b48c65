//! A fork of a Python that has already started.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::plain::Plain;
use super::{Child, Held, Life, Setup, Subject, read_some};
use crate::error::{Attempt, excerpt};
use crate::job::Job;
use crate::{Failure, Phase};

/// What the fork writes after the code's output, and before any complaint.
const ENDED: &[u8] = b"\0ended\0";

/// The command of a Python that prints `ready` and waits to run the job, if that is Python code.
pub fn standby(job: &Job) -> Option<Vec<String>> {
    let argv = ["python3", "-c", include_str!("standby.py"), job.python()?, &job.preload.join(",")];
    Some(argv.map(String::from).into())
}

pub struct ForkServer {
    socket: PathBuf,
    timeout: Duration,
    _server: (Child, Plain),
}

impl ForkServer {
    pub fn start(setup: Setup) -> Attempt<Self> {
        let argv = standby(setup.job).ok_or(Failure::new("it runs only Python code"))?;
        let python = Plain::new(setup, &[], argv)?;
        let socket = python.folder.path().join(".socket");
        let mut server = python.spawn(&[&socket.to_string_lossy()])?;
        server.await_text("ready\n")?;
        Ok(Self { socket, timeout: setup.job.timeout, _server: (server, python) })
    }

    /// Returns the output, and when the last of it came.
    fn read(&self, fork: &UnixStream, enough: fn(&[u8]) -> bool) -> Attempt<(Vec<u8>, Instant)> {
        fork.set_read_timeout(Some(self.timeout))?;
        let (mut stdout, mut printed, mut buffer) = (Vec::new(), Instant::now(), [0; 16 << 10]);
        while !enough(&stdout) && (stdout.len() as u64) < thawbox::Command::DEFAULT_MAX_CAPTURED {
            match read_some(fork, &mut buffer)? {
                0 => break,
                len => stdout.extend(&buffer[..len]),
            }
            printed = Instant::now();
        }
        Ok((stdout, printed))
    }
}

impl Subject for ForkServer {
    /// The connection closes when the fork exits, after the kernel has freed its memory.
    fn run(&self) -> Attempt<Life> {
        let started = Instant::now();
        let fork = UnixStream::connect(&self.socket)?;
        fork.shutdown(Shutdown::Write)?;
        let (mut stdout, printed) = self.read(&fork, |_| false)?;
        let ends = [(Phase::Run, printed), (Phase::Teardown, Instant::now())];
        let end = stdout.windows(ENDED.len()).rposition(|window| window == ENDED);
        let last = stdout.split_off(end.ok_or(Failure::new("it ended early"))?);
        match &last[ENDED.len()..] {
            [] => Ok(Life::new(started, &ends, stdout)),
            complaint => {
                Err(Failure(format!("it {}", excerpt(&String::from_utf8_lossy(complaint)))))
            }
        }
    }

    fn hold(&self) -> Attempt<(Life, Held)> {
        let started = Instant::now();
        let fork = UnixStream::connect(&self.socket)?;
        let (stdout, printed) = self.read(&fork, |stdout| stdout.contains(&b'\n'))?;
        Ok((Life::new(started, &[(Phase::Run, printed)], stdout), Box::new(fork)))
    }
}
