//! A guest's files in the host's memory.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use thawbox::copy::is_repository;
use thawbox::{EntryKind, Error, Result, Session, Transfer};

/// What each name counts for beyond its length, so that empty files are bounded too.
const NAME_COST: u64 = 128;

/// The content of the file at `path`, if that is no longer than `most`.
pub fn read(sandbox: &mut Session, path: &Path, most: u64) -> Result<Vec<u8>> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    sandbox.export(path, Transfer::default(), |entry, content| match entry.kind {
        EntryKind::File { size } if size <= most - bytes.len() as u64 => {
            content.read_to_end(&mut bytes).map(drop)
        }
        EntryKind::File { .. } => Err(io::Error::other(format!(
            "{shown} has more than {most} bytes; raise max_size, or use copy_out"
        ))),
        _ => Err(io::Error::other(format!("{shown} is not a file; use copy_out"))),
    })?;
    Ok(bytes)
}

/// The files that a job has asked for, by their names.
pub struct Collection {
    pub files: BTreeMap<OsString, Vec<u8>>,
    pub is_truncated: bool,
    room: u64,
}

impl Collection {
    pub fn with_room(room: u64) -> Self {
        Self { files: BTreeMap::new(), is_truncated: false, room }
    }

    /// Takes the file at `name` in `workdir`, or the files below it. What is missing is left out, and
    /// so is any `.git`, since the caller may well write these files to disk.
    pub fn add(&mut self, sandbox: &mut Session, workdir: &Path, name: &Path) -> Result<()> {
        let name_of = |below: &[u8]| -> PathBuf {
            if below.is_empty() { name.into() } else { name.join(OsString::from_vec(below.into())) }
        };
        let exported = sandbox.export(workdir.join(name), Transfer::default(), |entry, content| {
            let linked = match &entry.kind {
                EntryKind::HardLink { target } => self.files.get(name_of(target).as_os_str()),
                _ => None,
            };
            let size = match entry.kind {
                EntryKind::File { size } => Some(size),
                _ => linked.map(|bytes| bytes.len() as u64),
            };
            let cost = size.unwrap_or(0).saturating_add(entry.path.len() as u64 + NAME_COST);
            self.room = self.room.checked_sub(cost).ok_or(ErrorKind::FileTooLarge)?;
            if size.is_some() && !entry.path.split(|&byte| byte == b'/').any(is_repository) {
                let mut bytes = linked.cloned().unwrap_or_default();
                content.read_to_end(&mut bytes)?;
                self.files.insert(name_of(&entry.path).into(), bytes);
            }
            Ok(())
        });
        match exported {
            Err(Error::Archive(cause)) if cause.kind() == ErrorKind::FileTooLarge => {
                self.is_truncated = true
            }
            Ok(()) | Err(Error::GuestFile { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
