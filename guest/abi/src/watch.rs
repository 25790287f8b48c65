//! How the changes in a [watched](crate::message::Request::Watch) folder travel: as a run of
//! [`FileChange`] values, each encoded as a [message](crate::message).

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The most bytes of changes that a guest keeps for one watcher.
pub const MAX_CHANGES: usize = 4 << 20;

/// Something that has happened in a watched folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    /// What it was.
    pub kind: ChangeKind,
    /// The path below the folder, with `/` between its parts.
    pub path: Vec<u8>,
}

/// What has happened to a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeKind {
    /// It has been made, or something has been moved to it.
    Created,
    /// Its content has changed.
    Written,
    /// It has been removed.
    Removed,
    /// What it stood for has been moved away.
    Renamed,
    /// Its mode, owner, times or extended attributes have changed.
    Attributes,
}

/// The changes that fill `bytes` exactly.
pub fn decode(mut bytes: &[u8]) -> Option<Vec<FileChange>> {
    let mut changes = Vec::new();
    while !bytes.is_empty() {
        let (change, rest) = postcard::take_from_bytes(bytes).ok()?;
        changes.push(change);
        bytes = rest;
    }
    Some(changes)
}
