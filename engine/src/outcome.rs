//! How a command ended.

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It exited with this code.
    Exited(u8),
    /// This signal ended it.
    Signaled(u8),
    /// It was killed at its [`timeout`](crate::Command::timeout).
    Timeout,
    /// It was killed at its limit on [CPU time](crate::Command::cpu_time).
    CpuTimeout,
    /// It was killed because the sandbox's memory ran out.
    OutOfMemory,
    /// It was killed by [`Handle::cancel`](crate::Handle::cancel).
    Cancelled,
    /// The guest's kernel failed, and the sandbox can do no more. See [`Report::crash`](crate::Report::crash).
    Crashed,
}

impl Outcome {
    /// The exit status for a command line: the command's own, 128 plus a signal's number, 124 for
    /// a time limit, and 125 for a crash.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Signaled(signal) => 128_u8.saturating_add(signal),
            Self::OutOfMemory | Self::Cancelled => 128 + libc::SIGKILL as u8,
            Self::Timeout | Self::CpuTimeout => 124,
            Self::Crashed => 125,
        }
    }
}
