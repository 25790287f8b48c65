//! A program to run, and its limits.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use abi::message::{Failure, Spawn, StreamId};

use crate::error::printable;
use crate::{Error, Result, Settings, TerminalSize};

/// A program to run in a sandbox. Nothing is inherited from the host.
///
/// ```
/// use std::time::Duration;
///
/// let mut command = thawbox::Command::new("make");
/// command.arg("test").env("CI", "1").workdir("/src").timeout(Some(Duration::from_secs(30)));
/// ```
#[derive(Clone, Debug)]
pub struct Command {
    argv: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    workdir: Option<PathBuf>,
    terminal: Option<TerminalSize>,
    pub(super) timeout: Option<Duration>,
    pub(super) cpu_time: Option<Duration>,
    pub(super) max_output: Option<u64>,
}

impl Command {
    /// The [`timeout`](Self::timeout) unless another is set.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

    /// The [`max_output`](Self::max_output) for captured output unless another is set.
    pub const DEFAULT_MAX_CAPTURED: u64 = 64 << 20;

    /// A program by its path in the guest, or by a name to look up in the guest's `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            argv: vec![program.as_ref().into()],
            env: BTreeMap::new(),
            workdir: None,
            terminal: None,
            timeout: Some(Self::DEFAULT_TIMEOUT),
            cpu_time: None,
            max_output: None,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.argv.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets a variable, over the template's.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    /// Sets the working directory, relative to the template's. It is made if it is missing.
    pub fn workdir(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.workdir = Some(folder.as_ref().into());
        self
    }

    /// Gives the program a terminal instead of pipes. All its output is then standard output.
    pub fn terminal(&mut self, size: TerminalSize) -> &mut Self {
        self.terminal = Some(size);
        self
    }

    /// Limits the wall time, or lifts the limit.
    pub fn timeout(&mut self, limit: Option<Duration>) -> &mut Self {
        self.timeout = limit;
        self
    }

    /// Limits the CPU time of the whole guest while the command runs. By default there is no limit.
    pub fn cpu_time(&mut self, limit: Option<Duration>) -> &mut Self {
        self.cpu_time = limit;
        self
    }

    /// Caps standard output and error together. The rest is dropped, and the program goes on.
    /// By default only captured output has a cap.
    pub fn max_output(&mut self, bytes: u64) -> &mut Self {
        self.max_output = Some(bytes);
        self
    }

    pub(super) fn to_spawn(
        &self,
        settings: &Settings,
        [stdin, stdout, stderr]: [StreamId; 3],
        trace: Option<StreamId>,
    ) -> Result<Spawn> {
        let defaults = settings.env.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        let own = self.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()));
        let variables: BTreeMap<&OsStr, &OsStr> = defaults.chain(own).collect();
        let is_invalid = |name: &&&OsStr| name.is_empty() || name.as_bytes().contains(&b'=');
        if let Some(name) = variables.keys().find(is_invalid) {
            return Err(Error::InvalidInput(format!(
                "{name:?} cannot name an environment variable"
            )));
        }
        let env =
            variables.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        let spawn = Spawn {
            argv: self.argv.iter().map(|argument| argument.as_bytes().into()).collect(),
            env: env.collect(),
            workdir: resolve(settings, self.workdir.as_deref())?,
            uid: settings.uid,
            gid: settings.gid,
            stdin,
            stdout,
            stderr,
            terminal: self.terminal,
            trace,
        };
        if spawn.argv.iter().chain(&spawn.env).any(|text| text.contains(&0)) {
            let what = "an argument or environment variable cannot contain a NUL byte";
            return Err(Error::InvalidInput(what.into()));
        }
        Ok(spawn)
    }

    /// Why the guest could not start this command.
    pub(super) fn explain(&self, failure: Failure) -> Error {
        let program = printable(self.argv[0].as_bytes());
        let reason = match failure {
            Failure::Program { errno } if i32::from(errno) == libc::ENOENT => {
                let reason = "there is no such program in the sandbox".into();
                return Error::ProgramNotFound { program, reason };
            }
            Failure::Interpreter { path } => {
                let reason = format!("its interpreter {} is not in the sandbox", printable(&path));
                return Error::ProgramNotFound { program, reason };
            }
            Failure::ForeignCpu { machine } => {
                format!("it is built for {}; use a build for x86-64", cpu_name(machine))
            }
            Failure::Program { errno } => {
                let remedy = match errno.into() {
                    libc::EACCES => "; it must be an executable file (`chmod +x`)",
                    libc::ENOEXEC => "; a script needs a first line such as `#!/bin/sh`",
                    libc::ENOMEM => "; give the sandbox more memory",
                    libc::E2BIG => "; pass long text through standard input or a file",
                    _ => "",
                };
                format!("{}{remedy}", io::Error::from_raw_os_error(errno.into()))
            }
            other => return refusal(other),
        };
        Error::ProgramNotRunnable { program, reason }
    }
}

/// A path in the guest, taken from the template's working directory.
pub(super) fn resolve(settings: &Settings, path: Option<&Path>) -> Result<Vec<u8>> {
    let mut whole = Path::new("/").join(&settings.workdir);
    whole.extend(path);
    let whole = whole.into_os_string().into_vec();
    if whole.contains(&0) {
        return Err(Error::InvalidInput("a path cannot contain a NUL byte".into()));
    }
    Ok(whole)
}

/// A failure that is not about a program.
pub(super) fn refusal(failure: Failure) -> Error {
    match failure {
        Failure::File { path, errno } => Error::GuestFile {
            path: printable(&path),
            cause: io::Error::from_raw_os_error(errno.into()),
        },
        _ => Error::protocol("refused a valid request"),
    }
}

fn cpu_name(machine: u16) -> String {
    match machine {
        3 => "32-bit x86".into(),
        8 => "MIPS".into(),
        20 | 21 => "PowerPC".into(),
        22 => "s390".into(),
        40 => "32-bit Arm".into(),
        183 => "arm64 (aarch64)".into(),
        243 => "RISC-V".into(),
        _ => format!("another CPU (ELF machine {machine})"),
    }
}
