//! The interpreters that a snapshot can hold, started and waiting for code.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Settings};

/// What runs a template's [code](crate::Command::code).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Runtime {
    /// Nothing: the template runs only programs.
    #[default]
    None,
    /// The `python3` in the template's `PATH`.
    Python,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Python => "python",
        })
    }
}

impl Runtime {
    /// Code like that which users run. The runtime runs it before its snapshot, so that what it
    /// sets up on first use is set up already, and again to find the working set.
    pub(crate) fn rehearsal(self) -> &'static str {
        "print(1 + 1)"
    }

    /// Whether the runtime reads this variable only as it starts.
    pub(crate) fn needs_restart_for(self, variable: &OsStr) -> bool {
        variable.as_bytes().starts_with(b"PYTHON")
    }
}

/// The command line of a template's runtime. With `rehearses` it is on its way to a snapshot.
pub fn argv(settings: &Settings, rehearses: bool) -> Result<Vec<Vec<u8>>> {
    let start = match settings.runtime {
        Runtime::None => {
            let what = "the template has no runtime for code; build it with --runtime";
            return Err(Error::InvalidInput(what.into()));
        }
        Runtime::Python => ["python3", "-c", include_str!("../../guest/runtimes/worker.py")],
    };
    let rehearsal = if rehearses { settings.runtime.rehearsal() } else { "" };
    let preload = settings.preload.iter().map(String::as_str);
    Ok(start.into_iter().chain([rehearsal]).chain(preload).map(Vec::from).collect())
}

/// What a runtime reads: the number of arguments, the number of variables, each argument and each
/// `NAME=value`, all ended by a NUL byte, and then the code.
pub fn orders(arguments: &[OsString], variables: &[Vec<u8>], code: &[u8]) -> Vec<u8> {
    let counts = format!("{}\0{}", arguments.len(), variables.len());
    let arguments = arguments.iter().map(|argument| argument.as_bytes());
    let fields = [counts.as_bytes()].into_iter().chain(arguments);
    Vec::from_iter(fields.chain(variables.iter().map(Vec::as_slice)).chain([code])).join(&0)
}
