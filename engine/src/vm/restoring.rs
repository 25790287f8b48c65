//! The ways to resume a snapshot, as plain data that can be sent to a worker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thawbox_snapshotter::{FaultTrace, Lazy, Memory, OnDemand, Snapshot, WorkingSet};

use super::{Image, State, Vm};
use crate::kernel::Kernel;
use crate::{RestoreMode, Result};

#[derive(Serialize, Deserialize)]
pub enum Restoring {
    /// Any but `Boot`.
    Mode(RestoreMode),
    /// With no private copy of a page that the guest has not written.
    Shared,
    /// Noting what is used of the snapshot and of the image.
    Recording,
    /// Lazily, noting each fault.
    Traced { prefetches: bool, working_set: Option<Vec<u32>> },
}

impl Restoring {
    /// The lazy mode whose calls it makes, or else `Auto`. A recording can do without them.
    pub fn lazy_mode(&self) -> RestoreMode {
        match self {
            Self::Mode(mode @ (RestoreMode::Uffd | RestoreMode::Prefetch)) => *mode,
            Self::Traced { prefetches: true, .. } => RestoreMode::Prefetch,
            Self::Traced { .. } | Self::Recording => RestoreMode::Uffd,
            Self::Mode(_) | Self::Shared => RestoreMode::Auto,
        }
    }

    /// `limit` is whole blocks, with room for the snapshot.
    pub fn resume(
        self,
        kernel: &'static Kernel,
        image: &Arc<Image>,
        state: &Arc<State>,
        snapshot: &Snapshot,
        limit: u64,
    ) -> Result<Vm> {
        let image = match self {
            Self::Recording => Arc::new(image.for_recording()?),
            _ => image.clone(),
        };
        Vm::resume(kernel, image, state.clone(), || Ok(self.restore(snapshot)?), limit)
    }

    fn restore(self, snapshot: &Snapshot) -> thawbox_snapshotter::Result<Memory> {
        match self {
            Self::Mode(mode) => snapshot.restore(mode.to_snapshotter().unwrap_or_default()),
            Self::Shared => snapshot.restore_shared(),
            Self::Recording => snapshot.record(),
            Self::Traced { prefetches, working_set } => {
                let lazy = match prefetches {
                    true => Lazy::new(working_set.map(WorkingSet::of).unwrap_or_default()),
                    false => Lazy::new(OnDemand),
                };
                snapshot.restore_lazily(lazy.trace(&FaultTrace::default()))
            }
        }
    }
}
