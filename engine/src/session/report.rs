//! What a command did.

use std::fmt;
use std::time::Duration;

use crate::printable;
use crate::{Command, Outcome, Stats, Warmth};

/// The result of [`Sandbox::run`](crate::Session::run).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How the command ended.
    pub outcome: Outcome,
    /// Its standard output, if that was captured.
    pub stdout: Vec<u8>,
    /// Its standard error, if that was captured.
    pub stderr: Vec<u8>,
    /// Output was dropped: it passed [`max_output`](crate::Command::max_output), or its reader had
    /// not taken it when the command was killed.
    pub truncated: bool,
    /// The time from the call until its return.
    pub wall_time: Duration,
    /// The host's CPU time that the guest used meanwhile: its kernel, all its processes, and the
    /// delivery of its output.
    pub cpu_time: Duration,
    /// How long it would have taken on a host with one core to spare: its CPU time, and the time that
    /// the guest was idle.
    pub own_time: Duration,
    /// The most RAM in use since the sandbox started, in bytes. The guest reports it, and the host
    /// bounds it.
    pub peak_memory: u64,
    /// The first processes that were killed for want of memory.
    pub out_of_memory: Vec<Killed>,
    /// Why a write first failed with `ENOSPC`, if one did.
    pub no_space: Option<NoSpace>,
    /// The first links that it made in a [volume](crate::Volume) for writing, and that stayed in the
    /// sandbox since on the host they could lead out.
    pub kept_links: Vec<String>,
    /// The numbers of the first system calls met that the guest's kernel lacks.
    pub unknown_syscalls: Vec<u32>,
    /// Why the guest crashed: one line, and then perhaps a backtrace.
    pub crash: Option<String>,
    /// Whether [code](Command::code) found its runtime waiting. A program has none, and a sandbox
    /// that the first release stored does not always tell.
    pub warmth: Option<Warmth>,
    /// What its isolation has cost, if that was [asked for](Command::stats). There is none after a
    /// crash, or from a sandbox that was stored with a kernel that cannot count.
    pub stats: Option<Stats>,
}

impl Report {
    /// Why a step of a build failed, to follow its name. No option changes this step's time limit.
    pub(crate) fn explain(&self) -> String {
        let minutes = Command::DEFAULT_TIMEOUT.as_secs() / 60;
        self.explain_with(&format!("give it less to do, since the limit of {minutes}m is fixed"))
    }

    /// Why it failed, in words that follow the command's name. `remedy` is that for a timeout.
    pub fn explain_with(&self, remedy: &str) -> String {
        let reason = match self.outcome {
            Outcome::Timeout => format!("ran out of time; {remedy}"),
            Outcome::Crashed => {
                format!("crashed the sandbox: {}", self.crash.as_deref().unwrap_or_default())
            }
            _ if matches!(self.no_space, Some(NoSpace::Disk(_))) => {
                "ran out of disk; give it more (--disk)".into()
            }
            _ if self.no_space == Some(NoSpace::HostDisk) => "filled the host's disk".into(),
            _ if self.no_space.is_some() || !self.out_of_memory.is_empty() => {
                "ran out of memory; give it more (--memory)".into()
            }
            outcome => format!("ended with status {}", outcome.exit_code()),
        };
        match self.stderr.trim_ascii_end().rsplit(|&byte| byte == b'\n').next() {
            Some(line) if !line.is_empty() => {
                format!("{reason} ({})", printable(&line[..line.len().min(200)]))
            }
            _ => reason,
        }
    }
}

/// A process that the guest's kernel killed. It displays as a sentence with the limit and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Killed {
    /// Its name, made printable.
    pub name: String,
    /// Its process id in the guest.
    pub pid: u32,
    /// The sandbox's limit on memory, in bytes. It is `None` if that was not reached, and the process
    /// was [shed](crate::Member::shed) for the host's sake.
    pub limit: Option<u64>,
}

impl fmt::Display for Killed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.limit.map(|bytes| bytes >> 20) {
            Some(limit) => write!(
                f,
                "the sandbox ran out of its {limit}M of memory, and {name} was killed; \
                 raise the limit with `Options::memory`"
            ),
            None => {
                write!(f, "the host ran out of memory for its sandboxes, and {name} was killed")
            }
        }
    }
}

/// Why a file could not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoSpace {
    /// The sandbox's files had reached its limit on the disk, which is so many bytes.
    Disk(u64),
    /// The host had no more room for that disk.
    HostDisk,
    /// It had to stay in RAM, as names and `/dev/shm` do, and the limit on that is so many bytes.
    Memory(u64),
}
