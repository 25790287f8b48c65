//! What a worker's jail must allow. It enters that before it hears any notice, so this comes in its
//! environment, and only VMs that need the same share a worker.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use crate::RestoreMode;
use crate::confine::Confinement;

const MODE: &str = "THAWBOX_WORKER_RESTORE";
const DISKS: &str = "THAWBOX_WORKER_DISKS";

#[derive(Clone, Default, PartialEq)]
pub struct Reach {
    /// The lazy mode of its restores, or else `Auto`.
    pub mode: RestoreMode,
    /// Where its guests' disks are made.
    pub disks: Option<Arc<Path>>,
}

impl Reach {
    pub fn pass_to(&self, worker: &mut Command) {
        worker.env(MODE, self.mode.name()).envs(self.disks.as_deref().map(|path| (DISKS, path)));
    }

    /// What this process has been passed.
    pub fn from_env() -> Self {
        Self {
            mode: env::var(MODE).ok().and_then(|name| name.parse().ok()).unwrap_or_default(),
            disks: env::var_os(DISKS).map(|path| Path::new(&path).into()),
        }
    }

    pub fn allow_in(&self, jail: &mut Confinement) {
        jail.allow_mode(self.mode);
        jail.allow_disks(self.disks.as_deref());
    }
}
