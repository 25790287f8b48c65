//! The files that a job brings back in its result.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use thawbox::copy::{Exclude, is_repository};
use thawbox::{Entry, EntryKind, Error, Result, Session, Transfer};

use crate::bytes::text;

/// What each name counts for beyond its length, so that empty files are bounded too.
const NAME_COST: u64 = 128;

pub struct Collected {
    /// One that is missing, or does not fit, has no content.
    pub files: BTreeMap<OsString, Option<Vec<u8>>>,
    pub(crate) is_truncated: bool,
    room: u64,
}

impl Serialize for Collected {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut files, mut files_base64) = (BTreeMap::new(), BTreeMap::new());
        for (name, content) in &self.files {
            let (file, exact) = content.as_deref().map(text).unzip();
            files.insert(name.to_string_lossy(), file);
            files_base64.extend(exact.flatten().map(|exact| (name.to_string_lossy(), exact)));
        }
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("files", &files)?;
        if !files_base64.is_empty() {
            fields.serialize_entry("files_base64", &files_base64)?;
        }
        fields.end()
    }
}

impl Collected {
    pub(crate) fn with_room(room: u64) -> Self {
        Self { files: BTreeMap::new(), room, is_truncated: false }
    }

    /// About how many bytes it holds.
    pub(crate) fn size(&self) -> usize {
        let size = |(name, content): (&OsString, &Option<Vec<u8>>)| {
            NAME_COST as usize + name.len() + content.as_ref().map_or(0, Vec::len)
        };
        self.files.iter().map(size).sum()
    }

    /// Takes the file at `path`, or the files below it, and calls it `name`.
    pub(crate) fn take(
        &mut self,
        session: &mut Session,
        path: &Path,
        name: &Path,
        exclude: &Exclude,
        limit: Transfer,
    ) -> Result<()> {
        let visit = |entry: &Entry, content: &mut dyn Read| {
            if exclude.covers(&entry.path) { Ok(()) } else { self.add(name, entry, content) }
        };
        match session.export(path, limit, visit) {
            Ok(()) => {}
            Err(Error::GuestFile { .. }) => self.miss(name.into()),
            Err(Error::Archive(cause)) if cause.kind() == io::ErrorKind::FileTooLarge => {
                self.is_truncated = true;
            }
            Err(error) => {
                self.miss(name.into());
                self.is_truncated = true;
                let Error::TimedOut(limit) = error else { return Err(error) };
                return Err(Error::Copy(format!(
                    "collecting {} took more than {limit:?}; raise the limit (--copy-timeout)",
                    name.display()
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn miss(&mut self, name: OsString) {
        self.files.entry(name).or_default();
    }

    fn add(&mut self, root: &Path, entry: &Entry, content: &mut dyn Read) -> io::Result<()> {
        let name_of = |below: &[u8]| match below {
            [] => root.into(),
            _ => root.join(OsStr::from_bytes(below)).into_os_string(),
        };
        let name = name_of(&entry.path);
        // Whoever reads the result may well write its files to disk.
        let mut names = entry.path.split(|&byte| byte == b'/');
        let is_left_out = names.any(is_repository);
        if names.next().is_some() {
            return Ok(());
        }
        if is_left_out || entry.kind != EntryKind::Folder {
            self.miss(name.clone());
        }
        self.spend(name.len() as u64 + NAME_COST)?;
        let file = match &entry.kind {
            _ if is_left_out => return Ok(()),
            EntryKind::File { size } => {
                self.spend(*size)?;
                let mut bytes = Vec::new();
                content.read_to_end(&mut bytes)?;
                Some(bytes)
            }
            EntryKind::HardLink { target } => {
                let file = self.files.get(&name_of(target)).cloned().flatten();
                self.spend(file.as_ref().map_or(0, Vec::len) as u64)?;
                file
            }
            _ => return Ok(()),
        };
        self.files.insert(name, file);
        Ok(())
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.room = self.room.checked_sub(bytes).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(())
    }
}
