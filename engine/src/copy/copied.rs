//! What a copy out of a sandbox did, and what it left out.

use std::fmt;
use std::path::PathBuf;

/// What a [`CopyOut`](super::CopyOut) did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Copied {
    /// How many files and links it wrote.
    pub files: u64,
    /// The first entries that were left out, other than by a pattern.
    pub skipped: Vec<Skipped>,
    /// How many were left out in all.
    pub skipped_count: u64,
    /// How many of those found their name taken.
    pub conflicts: u64,
    /// How many of the conflicts are between a folder and a file, which overwriting does not mend.
    pub in_the_way: u64,
    /// How many entries the host refused.
    pub refused: u64,
    /// Where the target is now, if its folder was renamed after a [`Jail`](crate::Jail) allowed it.
    pub moved_to: Option<PathBuf>,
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
    /// The host's file system cannot hold its name or its kind, or its folder is not writable.
    Refused,
    /// The folder that holds it was not copied.
    NoFolder,
    /// It is a `.git` or a link into one, or it would make or change a bare repository.
    Repository,
    /// It is a link to something that is not in the copy.
    LeadsOutside,
    /// It is not a file, a folder or a link.
    Special,
}

impl Copied {
    /// Whether nothing is missing but what is left out by rule.
    pub fn is_complete(&self) -> bool {
        self.conflicts == 0 && self.refused == 0
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exists => "it exists",
            Self::InTheWay => "something of another kind has its name",
            Self::Refused => "the host does not allow such a name or such a file there",
            Self::NoFolder => "its folder was left out",
            Self::Repository => "a .git, or a bare repository, is copied only when it is named",
            Self::LeadsOutside => "it is a link that leads out of the copy",
            Self::Special => "it is not a file, a folder or a link",
        })
    }
}
