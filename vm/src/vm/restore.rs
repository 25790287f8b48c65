//! The ways to resume a snapshot.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thawbox_snapshotter::{FaultTrace, Flat, Lazy, Memory, OnDemand, Snapshot, WorkingSet};

use super::Vm;
use crate::admission::{self, Permit};
use crate::machine::{Empty, Machine};
use crate::prefault::Prefaulter;
use crate::ram::Ram;
use crate::rewind::Rewinder;
use crate::{Image, Kernel, RestoreMode, Result, State};

/// How to resume a snapshot, as plain data that can be sent to another process.
#[derive(Serialize, Deserialize)]
pub enum RestorePlan {
    /// Any but `Boot`.
    Mode(RestoreMode),
    /// With no private copy of a page that the guest has not written.
    Shared,
    /// Noting what is used of the snapshot and of the image.
    Recording,
    /// Lazily, noting each fault.
    Traced {
        /// Whether a working set is read ahead.
        prefetches: bool,
        /// In place of the snapshot's own.
        working_set: Option<Vec<u32>>,
    },
}

impl RestorePlan {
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
        let is_auto = matches!(self, Self::Mode(RestoreMode::Auto));
        let has_spare_core = is_auto && admission::has_spare_core();
        let restore = |meanwhile: &mut dyn FnMut()| match has_spare_core {
            true => Ok(snapshot.restore_beside(meanwhile)?),
            false => Ok(self.restore(snapshot)?),
        };
        let vm = Vm::resume(kernel, image, state.clone(), restore, limit)?;
        // The other ways are asked for by name, and a lazy one waits for its pages and not for KVM.
        let is_helped =
            is_auto && matches!(vm.restore().mode, RestoreMode::Mmap | RestoreMode::Eager);
        let prefaulter =
            is_helped.then(|| Prefaulter::new(&vm.machine, state, has_spare_core)).flatten();
        Ok(Vm { prefaulter, ..vm })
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

/// A snapshot in the form from which VMs can be started and then rewound.
pub struct Baseline {
    kernel: &'static Kernel,
    /// The image that its guests see.
    pub image: Arc<Image>,
    /// Its memory.
    pub flat: Flat,
    /// Its vCPU.
    pub state: Arc<State>,
    pristine: Arc<Memory>,
}

impl Baseline {
    /// Maps `flat` once, for all its VMs to be compared with.
    pub fn new(
        kernel: &'static Kernel,
        image: Arc<Image>,
        flat: Flat,
        state: Arc<State>,
    ) -> Result<Self> {
        Ok(Self { pristine: Arc::new(flat.restore()?), kernel, image, flat, state })
    }

    /// `limit` is whole blocks, with room for the snapshot.
    pub fn start(&self, limit: u64) -> Result<Vm> {
        let _permit = Permit::wait();
        let ram = Ram::new(Some(self.flat.restore()?), limit)?;
        let rewinder = Rewinder::new(&ram, &self.pristine, &self.state);
        let empty = Empty::new(&self.state, rewinder.is_some())?;
        let machine = Machine::new(empty, self.image.clone(), ram)?;
        Ok(Vm { rewinder, ..Vm::new(machine, self.kernel, self.state.clone()) })
    }
}
