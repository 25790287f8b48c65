//! How a sandbox is started.

use abi::control::MAX_CPUS;
use abi::disk::MAX_SIZE as MAX_DISK;
use abi::layout::{BLOCK, MAX_RAM};
use serde::{Deserialize, Serialize};
use thawbox_vm::RestoreMode;

use crate::{Error, Result, Settings};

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
    pub(crate) disk: Option<u64>,
    pub(crate) cpus: Option<u32>,
    pub(crate) restore: RestoreMode,
    pub(crate) is_warm: bool,
    pub(crate) shares_memory: bool,
}

impl Options {
    /// The most [`cpus`](Self::cpus) that a sandbox can have.
    pub const MAX_CPUS: u32 = MAX_CPUS;

    /// Limits RAM to this many bytes, rounded down to 2 MiB. The default is the template's.
    /// Only what the guest uses costs anything.
    #[must_use]
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Limits the files that are written to this many bytes. The default is
    /// [the template's](crate::Settings::disk_limit). Only what the guest uses costs anything.
    #[must_use]
    pub fn disk(self, bytes: u64) -> Self {
        Self { disk: Some(bytes), ..self }
    }

    /// Lets so many threads run at once. The default is [the template's](crate::Settings::cpus). A CPU
    /// costs nothing until there is work for it.
    #[must_use]
    pub fn cpus(self, count: u32) -> Self {
        Self { cpus: Some(count), ..self }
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

/// The most that a guest may have. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub memory: u64,
    pub disk: u64,
    pub cpus: u32,
}

impl Limits {
    /// The least RAM in which the kernel can run a small program and keep its reserve.
    const MIN_MEMORY: u64 = 16 << 20;

    pub fn of(settings: &Settings, options: Options) -> Self {
        let memory = options.memory.unwrap_or(settings.memory);
        let disk = options.disk.unwrap_or(settings.disk_limit(memory));
        Self { memory, disk, cpus: options.cpus.unwrap_or(settings.cpus) }
    }

    /// The same with RAM in whole blocks, if a guest whose snapshot has this size can run in them.
    pub fn check(self, snapshot: u64) -> Result<Self> {
        let Self { memory, disk, cpus } = self;
        let least = Self::MIN_MEMORY.max(snapshot);
        let what = if !(least..=MAX_RAM).contains(&memory) {
            let (least, most) = (least >> 20, MAX_RAM >> 30);
            format!("{memory} bytes of memory; give it between {least}M and {most}G")
        } else if disk > MAX_DISK {
            format!("{disk} bytes of disk; give it at most {}G", MAX_DISK >> 30)
        } else if !(1..=MAX_CPUS).contains(&cpus) {
            format!("{cpus} CPUs; give it from 1 to {MAX_CPUS}")
        } else {
            return Ok(Self { memory: memory / BLOCK * BLOCK, ..self });
        };
        Err(Error::InvalidInput(format!("a sandbox cannot have {what}")))
    }
}
