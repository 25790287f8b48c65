//! The ways to restore a snapshot, and their names.

use std::fmt;
use std::str::FromStr;

/// How a snapshot's pages reach a [`Memory`](crate::Memory). All modes give the same contents.
///
/// Only `Auto` falls back: any other mode runs or fails.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Mode {
    /// The mode expected to be quickest for this snapshot, among those that the host allows.
    #[default]
    Auto,
    /// Copies every non-zero page into private huge pages, checking the hash of each chunk.
    Eager,
    /// Maps a flat copy of the snapshot, kept beside it as a cache.
    ///
    /// Hashes are checked when the copy is made. A restore checks only that the copy has the right
    /// size and identity, and that neither file has been written to since.
    Mmap,
    /// Serves each page through userfaultfd when it is first touched, after checking its chunk.
    Uffd,
    /// Reads and checks the working set through io_uring while the memory is already in use, and
    /// serves the rest as `Uffd` does.
    Prefetch,
}

impl Mode {
    /// Every mode.
    pub const ALL: &[Self] = &[Self::Auto, Self::Eager, Self::Mmap, Self::Uffd, Self::Prefetch];

    /// The name that [`Display`](fmt::Display) and [`FromStr`] use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Eager => "eager",
            Self::Mmap => "mmap",
            Self::Uffd => "uffd",
            Self::Prefetch => "prefetch",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is not a [`Mode`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("unknown restore mode {0:?}; use auto, eager, mmap, uffd or prefetch")]
pub struct UnknownMode(String);

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(name: &str) -> Result<Self, UnknownMode> {
        let known = Self::ALL.iter().copied().find(|mode| mode.name() == name);
        known.ok_or_else(|| UnknownMode(name.into()))
    }
}
