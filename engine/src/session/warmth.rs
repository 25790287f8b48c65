//! Whether code ran in a runtime that was waiting, and if not, why.

use std::fmt;

use abi::message::Unfit;

use crate::printable;

/// How the runtime for a piece of [code](crate::Command::code) came to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warmth {
    /// It was waiting, with its modules loaded.
    Warm,
    /// It had to be started, and to load them.
    Cold(ColdReason),
}

/// Why code could not use a runtime that was waiting. It displays as a sentence without a stop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColdReason {
    /// The command changes this variable, which the runtime or a preloaded module has read.
    Variable(String),
    /// This file, which the runtime read or looked for as it started, has changed.
    File(String),
    /// The command has a terminal, and a preloaded module has seen that there was none.
    Terminal,
    /// The command is for another user than the template's.
    User,
    /// The sandbox was booted, did not start [warm](crate::Options::warm), or had too little memory.
    Absent,
    /// Earlier code has used it. See [`Sandbox::keep_warm`](crate::Session::keep_warm).
    Used,
    /// Earlier code has used it although it was to be kept, since it could not be copied.
    Uncopied,
    /// Something in the sandbox has killed or stopped it.
    Ended,
    /// Its preloaded modules had sockets, open files or child processes, so it was ended before an
    /// earlier command, which might have run into those.
    Displaced,
    /// The runtime or a preloaded module has asked how many CPUs there are, and there were so many.
    Cpus(u32),
    /// The sandbox was stored by another release, whose runtime may not serve this command.
    OtherRelease,
}

impl From<Unfit> for ColdReason {
    fn from(unfit: Unfit) -> Self {
        match unfit {
            Unfit::Absent => Self::Absent,
            Unfit::Used => Self::Used,
            Unfit::Uncopied => Self::Uncopied,
            Unfit::Ended => Self::Ended,
            Unfit::Displaced => Self::Displaced,
            Unfit::Cpus(count) => Self::Cpus(count),
            Unfit::Terminal => Self::Terminal,
            Unfit::Variable { name } => Self::Variable(printable(&name)),
            Unfit::File { path } => Self::File(printable(&path)),
        }
    }
}

impl fmt::Display for ColdReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => {
                write!(f, "the run changes {name}, which was read as the runtime started")
            }
            Self::File(path) => write!(f, "{path} has changed since the runtime started"),
            Self::Terminal => f.write_str("a preloaded module has seen that there was no terminal"),
            Self::User => f.write_str("the run is for another user than the template's"),
            Self::Absent => f.write_str(
                "the sandbox has no runtime waiting: it was booted, was not started for code, \
                 or has too little memory",
            ),
            Self::Used => f.write_str(
                "earlier code has used the runtime that was waiting, \
                 as `Sandbox::keep_warm` had not been called",
            ),
            Self::Uncopied => f.write_str(
                "earlier code has used the runtime that was waiting, which could not be copied \
                 with the threads, descriptors or shared memory that it had",
            ),
            Self::Ended => f.write_str("the runtime that was waiting has been killed or stopped"),
            Self::Displaced => f.write_str(
                "the runtime that was waiting had sockets, open files or child processes, \
                 and made way for an earlier command",
            ),
            Self::Cpus(count) => write!(
                f,
                "the runtime has read the number of CPUs, which was {count} as it started"
            ),
            Self::OtherRelease => f.write_str("the sandbox was stored by another release"),
        }
    }
}
