//! How a sandbox is started.

use thawbox_vm::RestoreMode;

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
