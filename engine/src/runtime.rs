//! The interpreters that a snapshot can hold, started and waiting for code.
//!
//! Their side is in `guest/runtimes`.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

/// The variables that the loader, libc, OpenSSL and numerical libraries read once. A `*` stands for
/// any ending.
const READ_AT_START: &str = "PATH HOME TMPDIR LANG LANGUAGE LC_* LOCPATH GCONV_PATH TZ TZDIR LD_* \
    GLIBC_TUNABLES MALLOC_* OPENSSL_* OMP_* OPENBLAS_* MKL_*";

/// Among the variables of a runtime's [`orders`], it says that the job has a terminal.
pub const TERMINAL: &[u8] = b"=terminal";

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
    /// The `node` in the template's `PATH`.
    Node,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Python => "python",
            Self::Node => "node",
        })
    }
}

/// How one kind of runtime is started.
struct Worker {
    program: &'static str,
    /// The option that takes code.
    option: &'static str,
    source: &'static str,
    rehearsal: &'static str,
    /// The code that reseeds its copies.
    generators: &'static str,
    /// The code that holds common modules ready.
    held: &'static str,
    /// The rest of the code that only a runtime in a snapshot needs.
    warmup: &'static str,
    /// Its own variables, beyond [`READ_AT_START`].
    read_at_start: &'static str,
    /// Those of them that the worker can apply to a runtime that has started.
    applied_late: &'static [&'static str],
}

const PYTHON: Worker = Worker {
    program: "python3",
    option: "-c",
    source: include_str!("../../guest/runtimes/worker.py"),
    rehearsal: include_str!("../../guest/runtimes/rehearsal.py"),
    generators: include_str!("../../guest/runtimes/generators.py"),
    held: concat!(
        include_str!("../../guest/runtimes/recorder.py"),
        include_str!("../../guest/runtimes/held.py")
    ),
    warmup: concat!(
        include_str!("../../guest/runtimes/native.py"),
        include_str!("../../guest/runtimes/warmup.py")
    ),
    read_at_start: "PYTHON* _PYTHON* __PYVENV_LAUNCHER__",
    applied_late: &[],
};

const NODE: Worker = Worker {
    program: "node",
    option: "-e",
    source: include_str!("../../guest/runtimes/worker.js"),
    rehearsal: include_str!("../../guest/runtimes/rehearsal.js"),
    generators: include_str!("../../guest/runtimes/generators.js"),
    held: include_str!("../../guest/runtimes/held.js"),
    warmup: include_str!("../../guest/runtimes/warmup.js"),
    read_at_start: "NODE_* UV_* ICU_*",
    applied_late: &["NODE_EXTRA_CA_CERTS"],
};

impl Runtime {
    fn worker(self) -> Option<&'static Worker> {
        match self {
            Self::None => None,
            Self::Python => Some(&PYTHON),
            Self::Node => Some(&NODE),
        }
    }

    /// The name that is looked up in the template's `PATH`.
    pub(crate) fn program(self) -> Option<&'static str> {
        self.worker().map(|worker| worker.program)
    }

    /// Code like that which users run. The runtime runs it before its snapshot, so that what it
    /// sets up on first use is set up already, and again to find the working set.
    pub(crate) fn rehearsal(self) -> &'static str {
        self.worker().map_or("", |worker| worker.rehearsal)
    }

    pub(crate) fn is_applied_late(self, variable: &OsStr) -> bool {
        self.worker().is_some_and(|worker| worker.applied_late.iter().any(|it| variable == *it))
    }

    /// Whether the runtime reads this variable only as it starts.
    pub(crate) fn needs_restart_for(self, variable: &OsStr) -> bool {
        let own = self.worker().map_or("", |worker| worker.read_at_start);
        let mut patterns = READ_AT_START.split_whitespace().chain(own.split_whitespace());
        !self.is_applied_late(variable)
            && patterns.any(|pattern| match pattern.strip_suffix('*') {
                Some(prefix) => variable.as_bytes().starts_with(prefix.as_bytes()),
                None => variable == pattern,
            })
    }

    /// Its command line, if it is a runtime. With `rehearses` it is on its way to a snapshot.
    pub(crate) fn argv(self, preload: &[String], rehearses: bool) -> Option<Vec<Vec<u8>>> {
        let worker = self.worker()?;
        let [rehearsal, held, warmup] =
            if rehearses { [worker.rehearsal, worker.held, worker.warmup] } else { [""; 3] };
        let generators = if rehearses || !preload.is_empty() { worker.generators } else { "" };
        let start =
            [worker.program, worker.option, worker.source, rehearsal, generators, held, warmup];
        Some(start.into_iter().chain(preload.iter().map(String::as_str)).map(Vec::from).collect())
    }
}

/// What a runtime reads: the script's name (empty for plain code), the number of arguments, the
/// number of variables, each argument and each `NAME=value`, all ended by a NUL byte, and then the
/// code.
pub fn orders(name: &OsStr, arguments: &[OsString], variables: &[Vec<u8>], code: &[u8]) -> Vec<u8> {
    let counts = format!("{}\0{}", arguments.len(), variables.len());
    let arguments = arguments.iter().map(|argument| argument.as_bytes());
    let fields = [name.as_bytes(), counts.as_bytes()].into_iter().chain(arguments);
    Vec::from_iter(fields.chain(variables.iter().map(Vec::as_slice)).chain([code])).join(&0)
}
