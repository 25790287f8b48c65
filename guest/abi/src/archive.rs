//! How files travel in a stream, into the guest and out of it.
//!
//! An archive is a run of records: a little-endian `u32` length, an [`Entry`] of that length
//! encoded as a [message](crate::message), and for a file its content. The first entry is the root,
//! with an empty path, and a folder comes before what it holds.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The longest encoded entry: two paths of Linux's greatest length, and the rest.
pub const MAX_ENTRY: usize = 2 * 4096 + 128;

/// One name in an archive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The path below the root, with `/` between its parts.
    pub path: Vec<u8>,
    /// What the name stands for.
    pub kind: Kind,
    /// Permission bits, with setuid, setgid and sticky.
    pub mode: u16,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The time of the last change to the content, in nanoseconds since 1970.
    pub modified: i64,
}

/// What a name stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A folder. One that exists keeps what it holds.
    Folder,
    /// A regular file, whose content follows the entry.
    File {
        /// The content's length.
        size: u64,
    },
    /// A symbolic link.
    Symlink {
        /// Where it points.
        target: Vec<u8>,
    },
    /// A further name for a file.
    HardLink {
        /// The path of an earlier entry.
        target: Vec<u8>,
    },
    /// A named pipe.
    Fifo,
    /// The image's file or whole folder of this name is gone. An entry that replaces it may follow.
    Removed,
}

impl Entry {
    /// Encodes the entry with its length before it.
    pub fn to_record(&self) -> Vec<u8> {
        let body = crate::message::encode(self);
        [&(body.len() as u32).to_le_bytes()[..], &body].concat()
    }
}
