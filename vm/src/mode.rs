//! The ways in which a guest's memory can come to be.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use thawbox_snapshotter::Mode;

/// How a guest's memory comes to be. Only `Auto` falls back: any other mode runs or fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RestoreMode {
    /// The quickest way for this snapshot that the host allows.
    #[default]
    Auto,
    /// Boots the kernel, and uses no snapshot.
    Boot,
    /// Copies the whole snapshot.
    Eager,
    /// Maps a flat copy of the snapshot.
    Mmap,
    /// Serves each page on demand, through userfaultfd.
    Uffd,
    /// Reads the working set through io_uring, and serves the rest as `Uffd` does.
    Prefetch,
}

impl RestoreMode {
    /// Every mode.
    pub const ALL: &[Self] =
        &[Self::Auto, Self::Boot, Self::Eager, Self::Mmap, Self::Uffd, Self::Prefetch];

    /// The name that [`Display`](fmt::Display) and [`FromStr`] use.
    pub fn name(self) -> &'static str {
        self.to_snapshotter().map_or("boot", Mode::name)
    }

    /// The same mode as the snapshotter names it. `Boot` has none.
    pub fn to_snapshotter(self) -> Option<Mode> {
        match self {
            Self::Auto => Some(Mode::Auto),
            Self::Boot => None,
            Self::Eager => Some(Mode::Eager),
            Self::Mmap => Some(Mode::Mmap),
            Self::Uffd => Some(Mode::Uffd),
            Self::Prefetch => Some(Mode::Prefetch),
        }
    }

    pub(crate) fn from_snapshotter(mode: Option<Mode>) -> Self {
        Self::ALL.iter().copied().find(|ours| ours.to_snapshotter() == mode).unwrap_or_default()
    }
}

impl fmt::Display for RestoreMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is not a [`RestoreMode`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("unknown restore mode {0:?}; use auto, boot, eager, mmap, uffd or prefetch")]
pub struct UnknownRestoreMode(String);

impl FromStr for RestoreMode {
    type Err = UnknownRestoreMode;

    fn from_str(name: &str) -> Result<Self, UnknownRestoreMode> {
        let known = Self::ALL.iter().copied().find(|mode| mode.name() == name);
        known.ok_or_else(|| UnknownRestoreMode(name.into()))
    }
}

/// How a sandbox's memory was restored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restore {
    /// The mode that really ran, never [`RestoreMode::Auto`].
    pub mode: RestoreMode,
    /// The faults served through userfaultfd so far.
    pub faults: u64,
    /// The pages of the working set that were mapped or copied ahead.
    pub pages_prefetched: u64,
    /// A pool restored it for an earlier sandbox, and has rewound it since.
    pub rewound: bool,
}
