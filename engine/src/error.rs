//! What can go wrong. How a command itself ended is no error, but an [`Outcome`].

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use thawbox_snapshotter::Error as SnapshotError;

use crate::{Outcome, Runtime, jailed};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("KVM is unavailable: {reason}; {remedy}")]
    NoKvm { reason: String, remedy: &'static str },

    #[error(
        "KVM cannot start its helper task for a VM, as a limit on tasks has been reached; raise \
         Docker's `--pids-limit`, systemd's `TasksMax` or `ulimit -u`, or run fewer sandboxes at once"
    )]
    NoTasks,

    #[error("cannot enter the jail: {0}; to run without this second wall, set THAWBOX_JAIL=off")]
    Jail(String),

    #[error("cannot {action}: {cause}{}", remedy_for_call(cause))]
    System { action: &'static str, cause: io::Error },

    /// A failure in the store.
    #[error("cannot {action} {}: {cause}{}", path.display(), remedy_in_store(cause))]
    File { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("there is no folder for templates; set THAWBOX_HOME or HOME")]
    NoHome,

    #[error(
        "{0:?} cannot name a template; use up to 64 letters, digits, `.`, `_` and `-`, \
         beginning with a letter or digit"
    )]
    InvalidName(String),

    #[error("there is no template {0:?}; see `thawbox ls`, or make it with `thawbox build {0}`")]
    UnknownTemplate(String),

    #[error("the template {name:?} is damaged: {reason}; {}", remedy_for_template(name))]
    DamagedTemplate { name: String, reason: String },

    #[error("the template {0:?} comes from a newer release; upgrade Thawbox, or make it again")]
    NewerTemplate(String),

    #[error("the template {name:?} cannot run here: {reason}")]
    ForeignSnapshot { name: String, reason: &'static str },

    #[error("there is a template {0:?} already; choose another name, or replace it with --force")]
    TemplateExists(String),

    #[error("cannot import the archive: {0}")]
    BadArchive(String),

    #[error(transparent)]
    Image(#[from] thawbox_image::Error),

    /// A failure in a crate that builds on this one.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),

    #[error("{}{}", .0, remedy_for_snapshot(.0))]
    Snapshot(SnapshotError),

    /// A setting or a command that cannot be honoured.
    #[error("{0}")]
    InvalidInput(String),

    #[error(
        "{program}: {reason}; copy it in (--copy-in), or use `thawbox build NAME --with PROGRAM`"
    )]
    ProgramNotFound { program: String, reason: String },

    #[error("{program}: {reason}")]
    ProgramNotRunnable { program: String, reason: String },

    #[error("cannot use {path} in the sandbox: {cause}{}", remedy_in_guest(cause))]
    GuestFile { path: String, cause: io::Error },

    #[error("cannot use port {port} in the sandbox: {cause}")]
    GuestPort { port: u16, cause: io::Error },

    #[error("cannot write the command's output: {}{}", .0, remedy_for(.0))]
    Output(io::Error),

    /// The caller's side of a copy failed.
    #[error(transparent)]
    Archive(io::Error),

    /// A copy between the host's files and a sandbox's failed.
    #[error("{0}")]
    Copy(String),

    /// A volume could not be mounted, or written to.
    #[error("{0}")]
    Volume(String),

    #[error("the build's command {command:?} {reason}")]
    Step { command: String, outcome: Outcome, reason: String },

    #[error(
        "{program} does not start in the template: {reason}; add what it lacks (--with, --with-package)"
    )]
    BrokenProgram { program: String, reason: String },

    #[error("the {runtime} runtime could not be started: it {reason}")]
    Runtime { runtime: Runtime, reason: String },

    #[error("every sandbox of the pool is in use; try again, or give the pool more")]
    Busy,

    #[error("a worker process failed: {0}")]
    Worker(String),

    #[error("the sandbox did not finish within {0:?}")]
    TimedOut(Duration),

    #[error("the sandbox has been ended")]
    Ended,

    #[error("cancelled")]
    Cancelled,

    /// The guest's kernel failed or broke the protocol. A backtrace may follow, on further lines.
    #[error("the sandbox crashed: {0}")]
    Crashed(String),
}

impl Error {
    /// The exit status for a command line: 127 and 126 as in a shell, 124 for a timeout, else 125.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::ProgramNotFound { .. } => 127,
            Self::ProgramNotRunnable { .. } => 126,
            Self::TimedOut(_) | Self::Step { outcome: Outcome::Timeout, .. } => 124,
            _ => 125,
        }
    }

    /// For `map_err`: the host failed to do `action`.
    pub fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }

    /// For `map_err`: `action` failed on a path in the store.
    pub fn file<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { action, path: path.into(), cause: cause.into() }
    }

    /// The guest did what no sound kernel does.
    pub(crate) fn protocol(what: &str) -> Self {
        thawbox_vm::Error::protocol(what).into()
    }

    pub(crate) fn is_missing_snapshot(&self) -> bool {
        let Self::Snapshot(SnapshotError::File { cause, .. }) = self else { return false };
        cause.kind() == io::ErrorKind::NotFound
    }

    /// Turns damage to a snapshot into damage to its template, which is what a user can mend.
    pub(crate) fn blaming(self, template: &str) -> Self {
        let Self::Snapshot(error) = &self else { return self };
        let reason = match error {
            SnapshotError::Truncated { .. } => "its snapshot is truncated".into(),
            SnapshotError::Damaged { what, .. } => format!("its snapshot is corrupt ({what})"),
            SnapshotError::NotASnapshot { .. } => "its snapshot is corrupt".into(),
            SnapshotError::MissingLayer { .. } => {
                "a parent layer of its snapshot is missing".into()
            }
            SnapshotError::Newer { .. } => return Self::NewerTemplate(template.into()),
            _ if self.is_missing_snapshot() => "its snapshot is missing".into(),
            _ => return self,
        };
        Self::DamagedTemplate { name: template.into(), reason }
    }
}

impl From<thawbox_vm::Error> for Error {
    fn from(error: thawbox_vm::Error) -> Self {
        match error {
            thawbox_vm::Error::NoKvm { reason, remedy } => Self::NoKvm { reason, remedy },
            thawbox_vm::Error::NoTasks => Self::NoTasks,
            thawbox_vm::Error::System { action, cause } => Self::System { action, cause },
            thawbox_vm::Error::Snapshot(error) => Self::Snapshot(error),
            thawbox_vm::Error::Crashed(reason) => Self::Crashed(reason),
        }
    }
}

// By hand, because a derived one would show the error again as its own source.
impl From<SnapshotError> for Error {
    fn from(error: SnapshotError) -> Self {
        Self::Snapshot(error)
    }
}

pub(crate) fn remedy_for(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EMFILE) => "; raise the limit on open files (`ulimit -n`)",
        Some(libc::ENOMEM) => "; free some memory, or give the sandbox less",
        Some(jailed::REFUSAL) if jailed::is_entered() => {
            "; the jail forbids a call that this host needs: please report it, and meanwhile set \
             THAWBOX_JAIL=off"
        }
        _ => "",
    }
}

/// Nothing that fails in this way waits for a descriptor, so `EAGAIN` is a thread's refusal.
pub(crate) fn remedy_for_call(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EAGAIN) => {
            "; raise the limit on tasks (Docker's `--pids-limit`, systemd's `TasksMax` or `ulimit -u`)"
        }
        _ => remedy_for(cause),
    }
}

fn remedy_for_snapshot(error: &SnapshotError) -> &'static str {
    use SnapshotError::{File, System};
    if let File { cause, .. } | System { cause, .. } = error { remedy_for_call(cause) } else { "" }
}

fn remedy_in_store(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT) => "; free some space, or set THAWBOX_HOME elsewhere",
        Some(libc::EACCES | libc::EROFS | libc::ENOTDIR) => {
            "; set THAWBOX_HOME to a folder that you can write"
        }
        _ => remedy_for(cause),
    }
}

fn remedy_for_template(name: &str) -> String {
    match name {
        "default" => "run `thawbox rm default`, and the next run rebuilds it".into(),
        _ => format!("import or snapshot it again, or else make it with `thawbox build {name}`"),
    }
}

fn remedy_in_guest(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::ENOSPC) => "; remove some of its files, or give it a larger disk (--disk)",
        _ => "",
    }
}
