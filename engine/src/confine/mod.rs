//! Confines this process with seccomp and Landlock. A [`Jail`](crate::Jail) says to what.

mod bpf;
mod ioctls;
mod landlock;
mod seccomp;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::time::{ClockId, clock_gettime};

use self::landlock::Target;
pub use self::landlock::{Access, can_limit};
pub use self::seccomp::{Need, seccomp};
use crate::volume::Granted;
use crate::{RestoreMode, Result, VolumeMode, jailed, trace};

/// What a process may still do.
#[derive(Clone, Debug, Default)]
pub struct Confinement {
    needs: BTreeSet<Need>,
    paths: Vec<(Target, Access)>,
}

impl Confinement {
    pub fn allow(&mut self, needs: &[Need]) {
        self.needs.extend(needs);
    }

    /// Allows running VMs that were restored in `mode`, or in any that is not lazy.
    pub fn allow_mode(&mut self, mode: RestoreMode) {
        self.allow(match mode {
            RestoreMode::Uffd => &[Need::RunVm, Need::ServeFaults],
            RestoreMode::Prefetch => &[Need::RunVm, Need::ServeFaults, Need::Prefetch],
            _ => &[Need::RunVm],
        });
    }

    /// Allows making guests' disks in `folder`.
    pub fn allow_disks(&mut self, folder: Option<&Path>) {
        folder.into_iter().for_each(|folder| self.allow_path(folder, Access::Unnamed));
    }

    /// Allows serving these volumes. One that is a single file is open already.
    pub fn allow_volumes(&mut self, volumes: &[Granted]) {
        for Granted { root, .. } in volumes {
            self.allow(&[Need::ServeVolume]);
            if root.mode() == VolumeMode::ReadWrite {
                self.allow(&[Need::WriteVolume]);
            }
            if root.is_folder() {
                self.allow_target(Target::Volume(root.clone()), Access::for_volume(root));
            }
        }
    }

    pub fn allow_path(&mut self, path: impl Into<PathBuf>, access: Access) {
        self.allow_target(Target::Path(path.into()), access);
    }

    fn allow_target(&mut self, target: Target, access: Access) {
        self.allow(match access {
            Access::Read => &[Need::Read],
            Access::Add => &[Need::Add],
            Access::Replace => &[Need::Add, Need::Remove],
            Access::Keep => &[Need::Read, Need::Add, Need::Remove, Need::KeepStore],
            Access::Unnamed => &[Need::KeepDisk],
            Access::Browse => &[Need::Read],
            Access::Change => &[Need::Read, Need::Add, Need::Remove, Need::Rewrite],
        });
        self.paths.push((target, access));
    }

    pub fn enter(&self) -> Result<()> {
        // At its first use of a clock, rustix looks for the vDSO by calls that no jail allows.
        let _ = clock_gettime(ClockId::Monotonic);
        // In this order, since the filter forbids Landlock's own calls.
        trace::phase("enter Landlock", || landlock::confine(&self.paths))?;
        trace::phase("enter seccomp", || seccomp::confine(&self.needs))?;
        jailed::note_entry();
        Ok(())
    }
}
