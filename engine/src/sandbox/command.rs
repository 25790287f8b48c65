//! A program to run, and its limits.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use abi::message::{Failure, Request, Role, Spawn, StreamId};

use crate::error::printable;
use crate::template::Origin;
use crate::{ColdReason, Error, Result, Settings, TerminalSize, runtime};

/// A program, or code, to run in a sandbox. Nothing is inherited from the host.
///
/// ```
/// use std::time::Duration;
///
/// let mut command = thawbox::Command::new("make");
/// command.arg("test").env("CI", "1").workdir("/src").timeout(Some(Duration::from_secs(30)));
/// ```
#[derive(Clone, Debug)]
pub struct Command {
    target: Target,
    arguments: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    workdir: Option<PathBuf>,
    user: Option<(u32, u32)>,
    terminal: Option<TerminalSize>,
    pub(super) timeout: Option<Duration>,
    pub(super) cpu_time: Option<Duration>,
    pub(super) max_output: Option<u64>,
    pub(super) wants_stats: bool,
}

#[derive(Clone, Debug)]
enum Target {
    Program(OsString),
    /// Only a script has a name.
    Code {
        name: OsString,
        source: Vec<u8>,
    },
    Standby,
    /// A command that is running already, by its process id.
    Running(u32),
}

impl Command {
    /// The [`timeout`](Self::timeout) unless another is set.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

    /// The [`max_output`](Self::max_output) for captured output unless another is set.
    pub const DEFAULT_MAX_CAPTURED: u64 = 64 << 20;

    /// A program by its path in the guest, or by a name to look up in the guest's `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::of(Target::Program(program.as_ref().into()))
    }

    /// Code for the template's [`Runtime`](crate::Runtime), to run as `python3 -c` or `node -e` would.
    ///
    /// In a [warm](crate::Options::warm) sandbox, the runtime that is waiting runs the first such
    /// command, or [all of them](crate::Sandbox::keep_warm). If a new one has to be started,
    /// [`Report::warmth`](crate::Report::warmth) says why.
    pub fn code(source: impl Into<Vec<u8>>) -> Self {
        Self::of(Target::Code { name: OsString::new(), source: source.into() })
    }

    /// Like [`code`](Self::code), for the content of a file: it is decoded as a file is, and goes by
    /// the last name in `path`. The name `-` stands for standard input.
    pub fn script(path: impl AsRef<Path>, source: impl Into<Vec<u8>>) -> Self {
        let name = path.as_ref().file_name().filter(|name| !name.as_bytes().contains(&0));
        Self::of(Target::Code { name: name.unwrap_or("-".as_ref()).into(), source: source.into() })
    }

    /// A command that was running when the sandbox's template was
    /// [snapshotted](crate::SharedSandbox::snapshot), by its [process id](crate::Stdio::on_start).
    /// Running this takes over its streams, terminal and exit status. Only the limits apply to it.
    ///
    /// For a command that has ended, it gets what that left in the background prints, and exits
    /// with 0 after the last of it. Such output waits a second for this, and is then discarded.
    pub fn attach(pid: u32) -> Self {
        Self::of(Target::Running(pid))
    }

    /// Whether this is [code](Self::code).
    pub fn is_code(&self) -> bool {
        matches!(self.target, Target::Code { .. })
    }

    /// Starts the runtime, and leaves it waiting for code.
    pub(crate) fn standby() -> Self {
        Self::of(Target::Standby)
    }

    fn of(target: Target) -> Self {
        Self {
            target,
            arguments: Vec::new(),
            env: BTreeMap::new(),
            workdir: None,
            user: None,
            terminal: None,
            timeout: Some(Self::DEFAULT_TIMEOUT),
            cpu_time: None,
            max_output: None,
            wants_stats: false,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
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

    /// Runs it as this user and group, in place of the template's. Code then starts cold.
    pub fn user(&mut self, uid: u32, gid: u32) -> &mut Self {
        self.user = Some((uid, gid));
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

    /// Asks for [`Report::stats`](crate::Report::stats). Nothing is counted otherwise.
    pub fn stats(&mut self, wants_stats: bool) -> &mut Self {
        self.wants_stats = wants_stats && !matches!(self.target, Target::Running(_));
        self
    }

    /// The same command, with these variables unless it has its own.
    pub(super) fn with_defaults(&self, variables: &[(String, String)]) -> Cow<'_, Self> {
        let mut command = Cow::Borrowed(self);
        for (name, value) in variables {
            command.to_mut().env.entry(name.into()).or_insert_with(|| value.into());
        }
        command
    }

    pub(super) fn to_request(
        &self,
        origin: &Origin,
        [stdin, stdout, stderr]: [StreamId; 3],
        trace: Option<StreamId>,
    ) -> Result<Request> {
        let settings = origin.base.settings();
        let defaults = settings.env.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        let own = self.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()));
        let variables: BTreeMap<&OsStr, &OsStr> = defaults.chain(own).collect();
        let is_invalid = |name: &&&OsStr| name.is_empty() || name.as_bytes().contains(&b'=');
        if let Some(name) = variables.keys().find(is_invalid) {
            return Err(Error::InvalidInput(format!(
                "{name:?} cannot name an environment variable"
            )));
        }
        let env = Vec::from_iter(variables.iter().map(|(name, value)| assignment(name, value)));
        let arguments = self.arguments.iter().map(|argument| argument.as_bytes());
        let (argv, role) = match &self.target {
            Target::Program(program) => {
                let argv = [program.as_bytes()].into_iter().chain(arguments.clone());
                (argv.map(Vec::from).collect(), Role::Program)
            }
            Target::Code { name, source } => {
                let argv =
                    if origin.knows_runtime { Vec::new() } else { runtime::argv(settings, false)? };
                (argv, self.role_for(name, source, origin))
            }
            Target::Standby => (runtime::argv(settings, true)?, Role::Standby),
            &Target::Running(pid) => {
                return Ok(Request::Attach { pid, streams: [stdin, stdout, stderr] });
            }
        };
        if argv.iter().chain(&env).map(Vec::as_slice).chain(arguments).any(|it| it.contains(&0)) {
            let what = "an argument or environment variable cannot contain a NUL byte";
            return Err(Error::InvalidInput(what.into()));
        }
        let (uid, gid) = self.user.unwrap_or((settings.uid, settings.gid));
        Ok(Request::Spawn(Spawn {
            argv,
            env,
            workdir: resolve(settings, self.workdir.as_deref())?,
            uid,
            gid,
            stdin,
            stdout,
            stderr,
            terminal: self.terminal,
            trace,
            role,
        }))
    }

    fn role_for(&self, name: &OsStr, code: &[u8], origin: &Origin) -> Role {
        let changes = self.changes(origin.base.settings());
        let mut variables = Vec::from_iter(changes.map(|(name, value)| assignment(name, value)));
        let may_be_warm = self.cold_reason(origin).is_none();
        variables.extend(self.terminal.filter(|_| may_be_warm).map(|_| runtime::TERMINAL.into()));
        Role::Runtime {
            orders: runtime::orders(name, &self.arguments, &variables, code),
            may_be_warm,
        }
    }

    /// The variables that differ from the template's.
    fn changes(&self, settings: &Settings) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.env.iter().filter(|(name, value)| {
            let default = name.to_str().and_then(|name| settings.env.get(name));
            default.is_none_or(|default| *value != default.as_str())
        })
    }

    /// Why this code cannot use a runtime that is waiting, as far as the host can tell.
    pub(super) fn cold_reason(&self, origin: &Origin) -> Option<ColdReason> {
        let settings = origin.base.settings();
        let names = || self.changes(settings).map(|(name, _)| name);
        let needs_own_worker = || {
            self.terminal.is_some() || names().any(|name| settings.runtime.is_applied_late(name))
        };
        if !self.is_code() {
            None
        } else if let Some(name) = names().find(|name| settings.runtime.needs_restart_for(name)) {
            Some(ColdReason::Variable(printable(name.as_bytes())))
        } else if self.user.is_some_and(|user| user != (settings.uid, settings.gid)) {
            Some(ColdReason::User)
        } else {
            (!origin.has_own_kernel && needs_own_worker()).then_some(ColdReason::OtherRelease)
        }
    }

    /// Why the guest could not start this command.
    pub(super) fn explain(&self, failure: Failure, settings: &Settings) -> Error {
        let program = match &self.target {
            Target::Program(program) => printable(program.as_bytes()),
            Target::Code { .. } | Target::Standby => format!("the {} runtime", settings.runtime),
            Target::Running(pid) => {
                return Error::InvalidInput(format!("no command {pid} is waiting to be attached"));
            }
        };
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

fn assignment(name: &OsStr, value: &OsStr) -> Vec<u8> {
    [name.as_bytes(), value.as_bytes()].join(&b'=')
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
        Failure::Port { port, errno } => {
            Error::GuestPort { port, cause: io::Error::from_raw_os_error(errno.into()) }
        }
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
