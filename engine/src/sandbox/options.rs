//! How a sandbox is started.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use thawbox_snapshotter::Mode;

/// Choices for [`Sandbox::start_with`](crate::Sandbox::start_with).
///
/// ```
/// use thawbox::{Options, RestoreMode};
///
/// let options = Options::default().memory(128 << 20).restore(RestoreMode::Prefetch);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub(crate) memory: Option<u64>,
    pub(crate) restore: RestoreMode,
    pub(crate) is_warm: bool,
    pub(crate) shares_memory: bool,
}

impl Options {
    /// Limits RAM, files written included, to this many bytes, rounded down to 2 MiB. The default
    /// is the template's. Only what the guest uses costs anything.
    #[must_use]
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Chooses how memory is restored.
    #[must_use]
    pub fn restore(self, restore: RestoreMode) -> Self {
        Self { restore, ..self }
    }

    /// Starts with the template's runtime already waiting, for the first [code](crate::Command::code)
    /// that is run. It has no effect without a runtime, or with [`RestoreMode::Boot`].
    #[must_use]
    pub fn warm(self, is_warm: bool) -> Self {
        Self { is_warm, ..self }
    }

    /// Has [`RestoreMode::Auto`] share every page that the guest has not written, as it does in a
    /// [`Pool`](crate::Pool), instead of copying the busy parts of the snapshot. Use it for many
    /// sandboxes that mostly wait.
    #[must_use]
    pub fn share_memory(self, shares_memory: bool) -> Self {
        Self { shares_memory, ..self }
    }

    pub(crate) fn uses_snapshot(self) -> bool {
        self.restore != RestoreMode::Boot
    }
}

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

    pub(crate) fn to_snapshotter(self) -> Option<Mode> {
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
