//! How files travel in a stream, into the guest and out of it.
//!
//! An archive is a run of records: a little-endian `u32` length, an [`Entry`] of that length
//! encoded as a [message](crate::message), and for a file its content. The first entry is the root,
//! with an empty path, and a folder comes before what it holds. An entry that has extended
//! attributes follows a [record](Record) of those.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The longest encoded entry: two paths of Linux's greatest length, and the rest.
pub const MAX_ENTRY: usize = 2 * 4096 + 128;

/// The most that the extended attributes of one file may [take](attribute_size).
pub const MAX_ATTRIBUTES: usize = 128 << 10;

/// Set in the length of a record of attributes.
const ATTRIBUTES: u32 = 1 << 31;

/// The name of an attribute that no file can have. It marks one that travels without its holes, and
/// its value is the file's real size. The content is then each run of data, after its start and its
/// length. All three numbers are little-endian `u64` values.
pub const PACKED: &[u8] = b"\0";

/// The name of an extended attribute, and its value.
pub type Attribute = (Vec<u8>, Vec<u8>);

/// What an attribute takes, in a record or in an image, at most.
pub fn attribute_size(name: &[u8], value: &[u8]) -> usize {
    name.len() + value.len() + 8
}

/// Encodes the attributes of the next entry, with their length before them.
pub fn attributes_record(attributes: &[Attribute]) -> Vec<u8> {
    let body = crate::message::encode(&attributes);
    [&(body.len() as u32 | ATTRIBUTES).to_le_bytes()[..], &body].concat()
}

/// What a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// An [`Entry`].
    Entry,
    /// A list of [`Attribute`] values, for the next entry.
    Attributes,
}

impl Record {
    /// What follows these bytes, and its length, unless that is too great.
    pub fn announced_by(bytes: [u8; 4]) -> Option<(Self, usize)> {
        let word = u32::from_le_bytes(bytes);
        let (record, most) = match word & ATTRIBUTES {
            0 => (Self::Entry, MAX_ENTRY),
            _ => (Self::Attributes, MAX_ATTRIBUTES),
        };
        Some((record, (word & !ATTRIBUTES) as usize)).filter(|it| it.1 <= most)
    }
}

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

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    #[test]
    fn attributes_that_fit_make_a_record_that_is_taken_and_no_longer_one_is() {
        let announced = |record: &[u8]| Record::announced_by(*record.first_chunk().unwrap());
        let half = (vec![b'n'; 255], vec![0; MAX_ATTRIBUTES / 2 - attribute_size(&[0; 255], &[])]);
        let record = attributes_record(&[half.clone(), half.clone()]);
        assert_eq!(announced(&record), Some((Record::Attributes, record.len() - 4)));
        assert_eq!(announced(&attributes_record(&[half.clone(), half.clone(), half])), None);
        assert_eq!(announced(&(MAX_ENTRY as u32 + 1).to_le_bytes()), None);
    }
}
