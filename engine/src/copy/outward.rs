//! From a sandbox to the host. The guest chooses the entries, and may choose them to do harm.

use std::ffi::OsStr;
use std::fmt;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use thawbox_image::Attributes;

use super::pinned::PinnedFolder;
use super::receiver::Receiver;
use super::{Copied, Exclude, Reason, Visit};
use crate::printable;
use crate::session::VisitAll;
use crate::{Entry, EntryKind, Error, Result, Session, Transfer};

type Export<'a> = dyn FnMut(&Path, &mut VisitAll) -> Result<()> + 'a;

/// A copy of a sandbox's file or folder to the host.
///
/// Whatever the guest offers, nothing is written outside the target or through a link below it.
/// Files belong to this process's user and have no setuid bits. Links that lead out of the copy are
/// left out, as are pipes, and so is any `.git` below the top, whose hooks would run on the host.
#[derive(Clone, Debug)]
pub struct CopyOut {
    pub(super) guest: PathBuf,
    pub(super) host: PathBuf,
    /// Where `host` led when it was [checked](Self::checked).
    pub(super) expected: Option<PathBuf>,
    /// Set when a jail allows the copy.
    pub(super) pinned: Arc<OnceLock<PinnedFolder>>,
    pub(super) exclude: Exclude,
    pub(super) overwrite: bool,
    pub(super) keeps_attributes: bool,
    pub(super) max_bytes: u64,
    pub(super) max_entries: u64,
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
            expected: None,
            pinned: Arc::default(),
            exclude: Exclude::default(),
            overwrite: false,
            keeps_attributes: false,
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

    /// Gives regular files their [plain](thawbox_image::is_plain_attribute) extended attributes, as far
    /// as the host's file system keeps them. A [jail](crate::Jail) allows none, and the copy then fails.
    #[must_use]
    pub fn keep_attributes(self, keeps_attributes: bool) -> Self {
        Self { keeps_attributes, ..self }
    }

    /// Fails the copy before the first entry that would pass either limit.
    #[must_use]
    pub fn limits(self, max_bytes: u64, max_entries: u64) -> Self {
        Self { max_bytes, max_entries, ..self }
    }

    /// The file or folder in the sandbox.
    pub fn source(&self) -> &Path {
        &self.guest
    }

    /// Makes the copy. After a failure, the files that came before it are there, each whole, and
    /// the error says how far it got.
    pub fn apply(&self, session: &mut Session, options: Transfer) -> Result<Copied> {
        let options = options.since(Instant::now());
        self.apply_by(&mut |path, visit| session.export_with_attributes(path, options, visit))
    }

    /// The same, for a sandbox that is reached by other means. `export` does what
    /// [`Session::export`] does, and is trusted no more than a guest. It is called for the
    /// [source](Self::source), and then for any hard link whose first name was left out.
    pub fn apply_from(
        &self,
        mut export: impl FnMut(&Path, &mut Visit) -> Result<()>,
    ) -> Result<Copied> {
        let none = Attributes::new();
        self.apply_by(&mut |path, visit| {
            export(path, &mut |entry, content| visit(entry, &none, content))
        })
    }

    fn apply_by(&self, export: &mut Export) -> Result<Copied> {
        let Some(moved) = self.followed()? else { return self.apply_by_path(export) };
        let copied = moved.apply_by_path(export)?;
        Ok(Copied { moved_to: Some(moved.host), ..copied })
    }

    fn apply_by_path(&self, export: &mut Export) -> Result<Copied> {
        self.check()?;
        let mut receiver = Receiver::new(self);
        let reason = match self.receive(&mut receiver, export) {
            Ok(()) => return Ok(receiver.copied),
            Err(Error::Archive(cause)) => cause.to_string(),
            Err(Error::TimedOut(limit)) => {
                format!("it took more than {limit:?}; raise the limit (--copy-timeout)")
            }
            Err(Error::GuestFile { path, cause }) => format!("{path} in the sandbox: {cause}"),
            Err(error) => return Err(error),
        };
        Err(self.failure(reason + &receiver.shortfall()))
    }

    fn receive(&self, receiver: &mut Receiver, export: &mut Export) -> Result<()> {
        export(
            &self.guest,
            &mut |entry, attributes, content| match crate::session::is_safe(entry) {
                true => receiver.take(entry, attributes, content),
                false => Err(io::Error::other("it has a path that leads out of it")),
            },
        )?;
        for path in std::mem::take(&mut receiver.orphan_links) {
            let source = self.guest.join(OsStr::from_bytes(&path));
            let mut take =
                |entry: &Entry, attributes: &Attributes, content: &mut dyn Read| match entry.kind {
                    EntryKind::File { .. } if entry.path.is_empty() => receiver.take(
                        &Entry { path: path.clone(), ..entry.clone() },
                        attributes,
                        content,
                    ),
                    _ => Err(io::ErrorKind::Unsupported.into()),
                };
            match export(&source, &mut take) {
                Err(Error::Archive(cause)) if cause.kind() == io::ErrorKind::Unsupported => {}
                Err(Error::GuestFile { .. }) => {}
                copied => {
                    copied?;
                    continue;
                }
            }
            receiver.skip(&self.host.join(printable(&path)), Reason::Special);
        }
        Ok(())
    }

    pub(super) fn failure(&self, reason: impl fmt::Display) -> Error {
        let (guest, host) = (self.guest.display(), self.host.display());
        Error::Copy(format!("cannot copy {guest} out to {host}: {reason}"))
    }
}
