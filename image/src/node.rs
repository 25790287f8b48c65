//! What a name in a tree stands for.

use std::path::PathBuf;

use crate::{Attributes, Content, Timestamp};

/// A file of any kind. Hard links are several names for one node.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it is.
    pub kind: Kind,
    /// Its permissions, owner and time.
    pub metadata: Metadata,
    /// Its extended attributes, of the kinds `user`, `trusted` and `security`, and its access control lists.
    pub attributes: Attributes,
}

/// The kinds of file that an image holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Kind {
    /// A folder.
    Folder,
    /// A regular file.
    File(Content),
    /// A symbolic link, with its target.
    Symlink(PathBuf),
    /// A named pipe.
    Fifo,
    /// A character device.
    CharDevice(Device),
    /// A block device.
    BlockDevice(Device),
}

/// A device's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    /// The driver, below 2^12.
    pub major: u32,
    /// The unit, below 2^20.
    pub minor: u32,
}

/// What every kind of file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// Permission bits, with setuid, setgid and sticky.
    pub mode: u16,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The time of the last change to the content.
    pub modified: Timestamp,
}

impl Node {
    /// A folder of root's that all may read.
    pub fn folder() -> Self {
        Self::new(Kind::Folder, 0o755)
    }

    /// A file of root's that all may read.
    pub fn file(content: impl Into<Content>) -> Self {
        Self::new(Kind::File(content.into()), 0o644)
    }

    /// A symbolic link to `target`.
    pub fn symlink(target: impl Into<PathBuf>) -> Self {
        Self::new(Kind::Symlink(target.into()), 0o777)
    }

    /// A node of root's with the time [`Timestamp::FIXED`].
    pub fn new(kind: Kind, mode: u16) -> Self {
        let metadata = Metadata { mode, uid: 0, gid: 0, modified: Timestamp::FIXED };
        Self { kind, metadata, attributes: Attributes::new() }
    }

    /// Whether this is a folder.
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder)
    }

    /// The content, if this is a regular file.
    pub fn content(&self) -> Option<&Content> {
        match &self.kind {
            Kind::File(content) => Some(content),
            _ => None,
        }
    }
}
