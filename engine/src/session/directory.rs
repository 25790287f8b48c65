//! Looking at a guest's files, and removing and moving them, with no program in the guest.

use std::io::{self, ErrorKind};
use std::path::Path;

use abi::message::Request;
use thawbox_image::Attributes;

use super::attributes::memory_of;
use super::spawn::resolve;
use super::transfer::Copy;
use super::{Session, Transfer};
use crate::{Entry, Error, Result, Settings};

/// The most memory that a listing takes on the host.
const MAX_LISTING: usize = 64 << 20;

impl Session {
    /// Describes a file or folder, as an entry with an empty path. With `follow`, a symbolic link
    /// stands for its target. A device or a socket is given as an empty file.
    ///
    /// Here and below, a relative path starts at the template's working directory, and the guest's
    /// permissions do not apply.
    pub fn stat(&mut self, path: impl AsRef<Path>, follow: bool) -> Result<Entry> {
        Ok(self.describe_one(path.as_ref(), follow)?.0)
    }

    /// Like [`stat`](Self::stat), with `None` for a path at which there is nothing.
    pub fn try_stat(&mut self, path: impl AsRef<Path>, follow: bool) -> Result<Option<Entry>> {
        Ok(self.try_stat_with_attributes(path, follow)?.map(|(entry, _)| entry))
    }

    /// The same, with its extended attributes in `user.`. The first release's kernel tells of none.
    pub fn try_stat_with_attributes(
        &mut self,
        path: impl AsRef<Path>,
        follow: bool,
    ) -> Result<Option<(Entry, Attributes)>> {
        match self.describe_one(path.as_ref(), follow) {
            Err(Error::GuestFile { cause, .. })
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            entry => entry.map(Some),
        }
    }

    /// Describes what a folder holds, down to `depth` levels, each folder before its own entries.
    /// Their paths are relative to `path`. Below it, no link is followed and no mount is entered.
    pub fn list(&mut self, path: impl AsRef<Path>, depth: u32) -> Result<Vec<Entry>> {
        Ok(self.list_with_attributes(path, depth)?.into_iter().map(|(entry, _)| entry).collect())
    }

    /// The same, with each entry's extended attributes in `user.`.
    pub fn list_with_attributes(
        &mut self,
        path: impl AsRef<Path>,
        depth: u32,
    ) -> Result<Vec<(Entry, Attributes)>> {
        let mut entries = self.describe(path.as_ref(), true, depth)?;
        entries.retain(|(entry, _)| !entry.path.is_empty());
        Ok(entries)
    }

    /// Removes a file, a link, or a folder with all that it holds.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.ask("remove", |it| Ok(Request::Remove { path: resolve(it, Some(path.as_ref()))? }))
    }

    /// Moves a file or folder, in place of any file or empty folder at `to`.
    pub fn rename(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        self.ask("rename", |settings| {
            let from = resolve(settings, Some(from.as_ref()))?;
            Ok(Request::Rename { from, to: resolve(settings, Some(to.as_ref()))? })
        })
    }

    /// Makes a request that has no stream, and waits for its reply.
    pub(crate) fn ask(
        &mut self,
        name: &str,
        request: impl FnOnce(&Settings) -> Result<Request>,
    ) -> Result<()> {
        self.operate(name, |wire, handle, profile| {
            Copy::new(wire, handle, Transfer::default()).ask(&request(&profile.settings)?)
        })
    }

    /// The same for a request that a stored sandbox's kernel may not know. Says whether it does.
    pub(crate) fn ask_if_known(&mut self, name: &str, request: &Request) -> Result<bool> {
        self.operate(name, |wire, handle, _| {
            Copy::new(wire, handle, Transfer::default()).ask_if_known(request)
        })
    }

    fn describe_one(&mut self, path: &Path, follows: bool) -> Result<(Entry, Attributes)> {
        let first = self.describe(path, follows, 0)?.into_iter().next();
        first.ok_or_else(|| Error::protocol("sent an empty archive"))
    }

    fn describe(
        &mut self,
        path: &Path,
        follows: bool,
        depth: u32,
    ) -> Result<Vec<(Entry, Attributes)>> {
        let (mut entries, mut size) = (Vec::new(), 0);
        self.operate("list", |wire, handle, profile| {
            let path = resolve(&profile.settings, Some(path))?;
            Copy::new(wire, handle, Transfer::default()).list(path, follows, depth, |entry| {
                size += size_of_val(&entry) + entry.0.to_record().len() + memory_of(&entry.1);
                entries.push(entry);
                (size <= MAX_LISTING).then_some(()).ok_or_else(|| {
                    io::Error::other("the folder holds too many names to list; use a lower depth")
                })
            })
        })?;
        Ok(entries)
    }
}
