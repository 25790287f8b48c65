//! A program to run, and its limits.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Settings, TerminalSize};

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
    pub(super) target: Target,
    pub(super) arguments: Vec<OsString>,
    pub(super) env: BTreeMap<OsString, OsString>,
    pub(super) workdir: Option<PathBuf>,
    pub(super) user: Option<(u32, u32)>,
    pub(super) terminal: Option<TerminalSize>,
    pub(super) timeout: Option<Duration>,
    pub(super) cpu_time: Option<Duration>,
    pub(super) own_time: Option<Duration>,
    pub(super) stack: Option<u64>,
    pub(super) max_output: Option<u64>,
    pub(super) wants_stats: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Target {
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
    /// command, or [all of them](crate::Session::keep_warm). If a new one has to be started,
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
            own_time: None,
            stack: None,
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

    /// Limits the guest's [own time](crate::Report::own_time), which a busy host does not lengthen.
    /// It ends the command as [`timeout`](Self::timeout) does. By default there is no limit.
    pub fn own_time(&mut self, limit: Option<Duration>) -> &mut Self {
        self.own_time = limit;
        self
    }

    /// Lets its stack grow to this many bytes in place of 8 MiB, as `ulimit -s` would. The kernel
    /// of a sandbox that the first release stored does not know how.
    pub fn stack(&mut self, bytes: u64) -> &mut Self {
        self.stack = Some(bytes);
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
}

impl Settings {
    /// The command that `thawbox run` makes of these words: with none, the template's own.
    pub fn command_for(&self, words: &[OsString]) -> Command {
        let fallback = Vec::from_iter(self.command.iter().map(Into::into));
        match words.split_first().or(fallback.split_first()) {
            Some((program, arguments)) => Command::new(program).args(arguments).clone(),
            None => Command::new("bash"),
        }
    }
}
