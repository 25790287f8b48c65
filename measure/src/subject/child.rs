//! A peer's process, timed from outside, which never outlasts its owner's use of it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::{Held, Timing};
use crate::error::Attempt;
use crate::stage::READY;
use crate::{Failure, Phase};

const MOST_OUTPUT: usize = thawbox::Command::DEFAULT_MAX_CAPTURED as usize;
/// How long a held process has to notice that its input has ended.
const GRACE: Duration = Duration::from_secs(10);

pub struct Child {
    process: std::process::Child,
    exit: OwnedFd,
    /// Standard output and standard error, each with its pipe until that ends.
    streams: [(Option<io::PipeReader>, Vec<u8>); 2],
    started: Instant,
    spawned: Instant,
    printed: Option<Instant>,
    deadline: Instant,
    is_reaped: bool,
    /// A launcher's namespace, so that taking it apart is no part of the process's exit.
    mounts: Option<File>,
}

impl Child {
    pub fn spawn(command: &mut Command, timeout: Duration) -> Attempt<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = Instant::now();
        let mut process = command.process_group(0).spawn()?;
        let spawned = Instant::now();
        let exit = pidfd_open(Pid::from_child(&process), PidfdFlags::empty());
        let exit = exit.inspect_err(|_| drop(process.kill().and_then(|()| process.wait())));
        let pipes =
            [process.stdout.take().map(OwnedFd::from), process.stderr.take().map(Into::into)];
        Ok(Self {
            process,
            exit: exit.map_err(io::Error::from)?,
            streams: pipes.map(|pipe| (pipe.map(Into::into), Vec::new())),
            started,
            spawned,
            printed: None,
            deadline: started + timeout,
            is_reaped: false,
            mounts: None,
        })
    }

    /// Starts a [launcher](crate::stage::Stage::command), and the clock when that is ready.
    pub fn launch(launcher: &mut Command, timeout: Duration) -> Attempt<Self> {
        let mut child = Self::spawn(launcher, timeout)?;
        child.await_text(READY)?;
        child.stdout();
        child.mounts = Some(File::open(format!("/proc/{}/ns/mnt", child.id()))?);
        (child.started, child.printed) = (Instant::now(), None);
        child.deadline = child.started + timeout;
        child.send(b"\n")?;
        child.spawned = Instant::now();
        Ok(child)
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Writes a little to its input.
    pub fn send(&mut self, bytes: &[u8]) -> Attempt<()> {
        self.process.stdin.as_mut().map_or(Ok(()), |stdin| Ok(stdin.write_all(bytes)?))
    }

    /// Ends its input, and waits for it to succeed.
    pub fn finish(mut self) -> Attempt<Timing> {
        self.process.stdin = None;
        self.wait_for(&|_| false, self.deadline)?;
        let exited = Instant::now();
        match self.reap()? {
            status if status.success() => Ok(self.timing(Some(exited))),
            status => Err(Failure::of_run(&format!("ended with {status}"), &self.streams[1].1)),
        }
    }

    /// Waits for its first line.
    pub fn hold(mut self) -> Attempt<(Timing, Held)> {
        self.await_text("\n")?;
        Ok((self.timing(None), Box::new(self)))
    }

    /// Waits until its output holds `text`. It must not end before.
    pub fn await_text(&mut self, text: &str) -> Attempt<()> {
        self.await_output(&|stdout| String::from_utf8_lossy(stdout).contains(text))
    }

    /// Waits until its output is `enough`. It must not end before.
    pub fn await_output(&mut self, enough: &dyn Fn(&[u8]) -> bool) -> Attempt<()> {
        match self.wait_for(enough, self.deadline)? {
            true => Ok(()),
            false => Err(self.ended_early()),
        }
    }

    /// Gives it `timeout` from now for a further piece of work, and forgets its complaints.
    pub fn renew(&mut self, timeout: Duration) {
        self.deadline = Instant::now() + timeout;
        self.streams[1].1.clear();
    }

    /// A piece of work that has `ended` badly, with the last that has been said of it.
    pub fn failure(&mut self, ended: &str) -> Failure {
        let _ = self.wait_for(&|_| false, Instant::now());
        Failure::of_run(ended, &self.streams[1].1)
    }

    /// Fails if it has ended, or its time has.
    pub fn check_alive(&mut self) -> Attempt<()> {
        if Instant::now() > self.deadline {
            return Err(self.timed_out());
        }
        self.wait_for(&|_| false, Instant::now()).map_or(Ok(()), |_| Err(self.ended_early()))
    }

    /// Kills it, and returns when it had gone.
    pub fn kill(&mut self) -> Attempt<Instant> {
        self.reap()?;
        Ok(Instant::now())
    }

    pub fn stdout(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.streams[0].1)
    }

    /// Its result is there with its last output, or if it has none, with its exit.
    fn timing(&mut self, exited: Option<Instant>) -> Timing {
        let end = exited.unwrap_or_else(Instant::now);
        let result = self.printed.unwrap_or(end);
        let ends = [(Phase::Start, self.spawned), (Phase::Run, result), (Phase::Teardown, end)];
        Timing::new(self.started, &ends, self.stdout())
    }

    /// Returns true once its output is `enough`, and false once it has exited.
    fn wait_for(&mut self, enough: &dyn Fn(&[u8]) -> bool, deadline: Instant) -> Attempt<bool> {
        while !enough(&self.streams[0].1) {
            let pipes = self.streams.iter().map(|(pipe, _)| pipe.as_ref().map(AsFd::as_fd));
            let all =
                pipes.map(|pipe| pipe.unwrap_or(self.exit.as_fd())).chain([self.exit.as_fd()]);
            let mut polled =
                Vec::from_iter(all.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
            rustix::io::retry_on_intr(|| poll(&mut polled, left.as_ref()))
                .map_err(io::Error::from)?;
            let is_ready = [0, 1, 2].map(|index| !polled[index].revents().is_empty());
            match (0..2).find(|&index| is_ready[index] && self.streams[index].0.is_some()) {
                Some(index) if Instant::now() < deadline + GRACE => self.read(index)?,
                None if is_ready[2] => return Ok(false),
                _ => return Err(self.timed_out()),
            }
        }
        Ok(true)
    }

    fn read(&mut self, index: usize) -> Attempt<()> {
        let ((pipe, text), mut buffer) = (&mut self.streams[index], [0; 16 << 10]);
        match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
            0 => *pipe = None,
            _ if text.len() > MOST_OUTPUT => {
                return Err(Failure::new("it printed more than 64 MiB"));
            }
            len => {
                text.extend(&buffer[..len]);
                self.printed = if index == 0 { Some(Instant::now()) } else { self.printed };
            }
        }
        Ok(())
    }

    fn timed_out(&self) -> Failure {
        Failure::of_run("ran out of time (--timeout)", &self.streams[1].1)
    }

    fn ended_early(&mut self) -> Failure {
        let status =
            self.reap().map_or_else(|cause| cause.to_string(), |status| status.to_string());
        Failure::of_run(&format!("ended early, with {status}"), &self.streams[1].1)
    }

    /// Kills whatever is left of its group, whose number is its own until it has been reaped.
    fn reap(&mut self) -> io::Result<std::process::ExitStatus> {
        if !std::mem::replace(&mut self.is_reaped, true) {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        }
        self.process.wait()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.process.stdin.take().is_some() {
            let _ = self.wait_for(&|_| false, Instant::now() + GRACE);
        }
        let _ = self.reap();
    }
}
