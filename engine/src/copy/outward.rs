//! From a sandbox to the host. The guest chooses the entries, and may choose them to do harm.

use std::ffi::OsStr;
use std::fmt;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{CWD, Mode, OFlags};

use super::receiver::Receiver;
use super::{Exclude, is_written_as_folder};
use crate::error::printable;
use crate::{Entry, EntryKind, Error, Result, Sandbox, Transfer, unnamed};

/// A copy of a sandbox's file or folder to the host.
///
/// Whatever the guest offers, nothing is written outside the target or through a link below it.
/// Files belong to this process's user and have no setuid bits. Links that lead out of the copy are
/// left out, as are pipes, and so is any `.git` below the top, whose hooks would run on the host.
#[derive(Clone, Debug)]
pub struct CopyOut {
    pub(super) guest: PathBuf,
    pub(super) host: PathBuf,
    pub(super) exclude: Exclude,
    pub(super) overwrite: bool,
    pub(super) max_bytes: u64,
    pub(super) max_entries: u64,
}

/// What a [`CopyOut`] did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Copied {
    /// The first entries that were left out, other than by a pattern.
    pub skipped: Vec<Skipped>,
    /// How many were left out in all.
    pub skipped_count: u64,
    /// How many of those found their name taken.
    pub conflicts: u64,
}

/// An entry that was not copied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Where it would have gone, made printable.
    pub path: String,
    /// Why it did not.
    pub reason: Reason,
}

/// Why an entry was not copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The host has something of that name, and overwriting is off.
    Exists,
    /// The host has a folder where the guest has a file, or the reverse. Neither is ever replaced.
    InTheWay,
    /// It is a `.git`.
    Repository,
    /// It is a link to something that is not in the copy.
    LeadsOutside,
    /// It is not a file, a folder or a link.
    Special,
}

impl Copied {
    /// Whether nothing is missing but what is left out by rule.
    pub fn is_complete(&self) -> bool {
        self.conflicts == 0
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exists => "it exists",
            Self::InTheWay => "something of another kind has its name",
            Self::Repository => "a .git is copied only when it is named",
            Self::LeadsOutside => "it is a link that leads out of the copy",
            Self::Special => "it is not a file, a folder or a link",
        })
    }
}

impl CopyOut {
    /// The limit on content unless another is set.
    pub const DEFAULT_MAX_BYTES: u64 = 4 << 30;

    /// The limit on files, folders and links unless another is set.
    pub const DEFAULT_MAX_ENTRIES: u64 = 200_000;

    /// A copy of `guest` to `host`, whose missing folders are made.
    pub fn new(guest: impl Into<PathBuf>, host: impl Into<PathBuf>) -> Self {
        Self {
            guest: guest.into(),
            host: host.into(),
            exclude: Exclude::default(),
            overwrite: false,
            max_bytes: Self::DEFAULT_MAX_BYTES,
            max_entries: Self::DEFAULT_MAX_ENTRIES,
        }
    }

    /// Leaves out what the patterns match.
    #[must_use]
    pub fn exclude(self, exclude: Exclude) -> Self {
        Self { exclude, ..self }
    }

    /// Replaces the host's files and links, each only once its successor is whole.
    #[must_use]
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Fails the copy before the first entry that would pass either limit.
    #[must_use]
    pub fn limits(self, max_bytes: u64, max_entries: u64) -> Self {
        Self { max_bytes, max_entries, ..self }
    }

    /// Refuses a target that is sure to fail, so that no run is wasted on it.
    pub fn check(&self) -> Result<()> {
        if self.host.exists() && !self.host.is_dir() && !self.host.is_file() {
            return Err(self.failure("it is not a regular file or a folder"));
        }
        let is_taken = !self.host.is_dir() && fs::symlink_metadata(&self.host).is_ok();
        if is_taken && !self.overwrite {
            return Err(self.failure("it exists; remove it, or overwrite it (--force)"));
        }
        let mut above = self.host.ancestors().skip(usize::from(is_taken));
        let folder = above.find(|path| path.exists()).unwrap_or(Path::new("."));
        // The dot makes this fail for a file too.
        rustix::fs::access(folder.join("."), rustix::fs::Access::WRITE_OK)
            .map_err(|cause| self.failure(format_args!("{}: {cause}", folder.display())))
    }

    /// Makes the copy. After a failure, the files that came before it are there, each whole.
    pub fn apply(&self, sandbox: &mut Sandbox, options: Transfer) -> Result<Copied> {
        self.check()?;
        match self.receive(sandbox, options) {
            Ok(copied) => Ok(copied),
            Err(cause @ (Error::Archive(_) | Error::TimedOut(_))) => Err(self.failure(cause)),
            Err(Error::GuestFile { path, cause }) => {
                Err(self.failure(format_args!("{path} in the sandbox: {cause}")))
            }
            Err(error) => Err(error),
        }
    }

    /// Makes the folder below which everything will be written, whether a file or a folder comes.
    pub(crate) fn make_folder(&self) -> Result<PathBuf> {
        let host = self.host.canonicalize().unwrap_or_else(|_| Path::new(".").join(&self.host));
        let is_folder = host.is_dir() || is_written_as_folder(&self.host);
        let folder = host.parent().filter(|_| !is_folder).unwrap_or(&host);
        fs::create_dir_all(folder).map_err(|cause| self.failure(cause))?;
        Ok(folder.into())
    }

    /// Whether it may remove files: the host's, or its own halves where those need a name.
    pub(crate) fn removes_in(&self, folder: &Path) -> bool {
        self.overwrite
            || !matches!(unnamed::create(CWD, folder, OFlags::WRONLY, Mode::empty()), Ok(Some(_)))
    }

    fn receive(&self, sandbox: &mut Sandbox, options: Transfer) -> Result<Copied> {
        let (mut receiver, options) = (Receiver::new(self), options.since(Instant::now()));
        sandbox.export(&self.guest, options, |entry, content| receiver.take(entry, content))?;
        for path in std::mem::take(&mut receiver.strays) {
            let source = self.guest.join(OsStr::from_bytes(&path));
            let take = |entry: &Entry, content: &mut dyn Read| match entry.kind {
                EntryKind::File { .. } if entry.path.is_empty() => {
                    receiver.take(&Entry { path: path.clone(), ..entry.clone() }, content)
                }
                _ => Err(io::ErrorKind::Unsupported.into()),
            };
            match sandbox.export(source, options, take) {
                Err(Error::Archive(cause)) if cause.kind() == io::ErrorKind::Unsupported => {}
                Err(Error::GuestFile { .. }) => {}
                copied => {
                    copied?;
                    continue;
                }
            }
            receiver.skip(&self.host.join(printable(&path)), Reason::Special);
        }
        Ok(receiver.copied)
    }

    fn failure(&self, reason: impl fmt::Display) -> Error {
        let (guest, host) = (self.guest.display(), self.host.display());
        Error::Copy(format!("cannot copy {guest} out to {host}: {reason}"))
    }
}
