//! Files and folders with their modes, times and links, as JSON.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use thawbox::copy;
use thawbox::{Entry, EntryKind, Result, Session, Transfer};

use crate::Bytes;

/// One `--copy-in`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    pub to: Bytes,
    /// What a single file is called if `to` is a folder.
    #[serde(default)]
    pub name: Bytes,
    pub entries: Vec<Item>,
}

/// An [`Entry`]. It has no owner, since a copy belongs to whoever receives it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Item {
    pub path: Bytes,
    pub kind: Kind,
    pub mode: u16,
    #[serde(default)]
    pub modified_ns: i64,
    /// A link's target, or a file's content.
    #[serde(default)]
    pub content: Bytes,
    /// In a stream, the length of a file whose content follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Folder,
    File,
    Symlink,
    HardLink,
    Fifo,
}

impl Item {
    /// A file comes with its size, and without its content.
    pub fn of(entry: &Entry) -> io::Result<Self> {
        let (kind, content, size) = match entry.kind.clone() {
            EntryKind::Folder => (Kind::Folder, Vec::new(), None),
            EntryKind::File { size } => (Kind::File, Vec::new(), Some(size)),
            EntryKind::Symlink { target } => (Kind::Symlink, target, None),
            EntryKind::HardLink { target } => (Kind::HardLink, target, None),
            EntryKind::Fifo => (Kind::Fifo, Vec::new(), None),
            EntryKind::Removed => return Err(io::Error::other("it lists what does not exist")),
        };
        let (path, content) = (Bytes::copy_of(&entry.path), Bytes(content.into()));
        Ok(Self { path, kind, mode: entry.mode, modified_ns: entry.modified, content, size })
    }

    pub fn to_entry(&self, (uid, gid): (u32, u32)) -> Entry {
        let content = &self.content;
        let kind = match self.kind {
            Kind::Folder => EntryKind::Folder,
            Kind::File => EntryKind::File { size: self.size.unwrap_or(content.len() as u64) },
            Kind::Symlink => EntryKind::Symlink { target: content.to_vec() },
            Kind::HardLink => EntryKind::HardLink { target: content.to_vec() },
            Kind::Fifo => EntryKind::Fifo,
        };
        Entry {
            path: self.path.to_vec(),
            kind,
            mode: self.mode,
            uid,
            gid,
            modified: self.modified_ns,
        }
    }
}

impl Archive {
    /// A relative path starts at the template's working directory.
    pub(crate) fn put(&self, session: &mut Session, owner: (u32, u32)) -> Result<()> {
        let path = place(session, &self.to, &self.name, self.entries.first())?;
        session.import(path, Transfer::default(), |archive| {
            self.entries.iter().try_for_each(|it| archive.append(&it.to_entry(owner), &*it.content))
        })
    }
}

/// Where a copy with this root goes.
pub(crate) fn place(
    session: &mut Session,
    to: &Bytes,
    name: &Bytes,
    root: Option<&Item>,
) -> Result<PathBuf> {
    if root.is_none_or(|root| root.kind == Kind::Folder) {
        return Ok(to.as_path().into());
    }
    copy::place_in(session, name.as_path(), to.as_path(), Transfer::default())
}
