//! A template without its snapshots: enough to boot.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;
use thawbox_image::Tree;
use thawbox_snapshotter::{Lazy, Snapshot};
use thawbox_vm::{DiskPlan, Image, Kernel, RestorePlan, Vm};

use super::manifest::{Manifest, Stamp};
use super::snapshots::{Kind, Saved};
use super::{Store, layers};
use crate::any_vm::AnyVm;
use crate::options::Limits;
use crate::session::{OwnedSession, Profile};
use crate::volume::Volumes;
use crate::{Error, Handle, Options, Result, Settings, Workers};

#[derive(Clone)]
pub(crate) struct Base {
    pub name: String,
    /// Where it was opened.
    pub(super) folder: PathBuf,
    pub(super) manifest: Manifest,
    /// That of the manifest's file, if it was read from one.
    pub(super) stamp: Option<Stamp>,
    pub(super) kernel: &'static Kernel,
    pub(super) image: Arc<Image>,
    /// The disk of the sandbox that it is a snapshot of.
    pub(super) disk: Option<Snapshot>,
    /// Where its guests' disks are made. Without a place, their files stay in RAM.
    pub disks: Option<Arc<Path>>,
    /// What its guests have mounted.
    pub volumes: Volumes,
    /// Where its guests run, if not in this process.
    pub workers: Option<Workers>,
    /// Held by a draft, whose layers must go if this process is killed.
    pub(super) _marker: Option<Arc<NamedTempFile>>,
}

impl Base {
    pub(super) fn open(
        store: &Store,
        name: &str,
        folder: &Path,
        manifest: Manifest,
    ) -> Result<Self> {
        let image = Arc::new(layers::open(name, folder, &manifest.image)?);
        let disk = manifest.live_snapshots().find(|&(kind, _)| kind == Kind::Disk);
        let disk = disk.map(|(_, file)| Snapshot::open(folder.join(file))).transpose();
        Ok(Self {
            name: name.into(),
            folder: folder.into(),
            manifest,
            stamp: None,
            kernel: store.kernel,
            image,
            disk: disk.map_err(|error| Error::from(error).blaming(name))?,
            disks: Some(store.disks()),
            volumes: Volumes::default(),
            workers: None,
            _marker: None,
        })
    }

    pub fn in_workers(&self, workers: Option<Workers>) -> Arc<Self> {
        let workers = workers.map(|workers| workers.serving(&self.volumes));
        Arc::new(Self { workers, ..self.clone() })
    }

    pub fn with_volumes(&self, volumes: Volumes) -> Arc<Self> {
        Self { volumes, ..self.clone() }.in_workers(self.workers.clone())
    }

    pub fn settings(&self) -> &Settings {
        &self.manifest.settings
    }

    pub fn tree(&self) -> Result<Tree> {
        let files = self.image.files.iter().map(File::try_clone).collect::<Result<_, _>>();
        Ok(Tree::read_erofs_layers(files.map_err(Error::system("read the image"))?)?)
    }

    pub fn limits(&self, options: Options) -> Limits {
        Limits::of(self.settings(), options)
    }

    pub fn profile(&self, limits: Limits) -> Profile {
        Profile::new(&self.name, self.manifest.settings.clone(), limits)
    }

    pub fn disk_plan(&self, limits: Limits) -> DiskPlan {
        DiskPlan { limit: limits.disk, folder: self.disks.clone(), base: self.disk.clone() }
    }

    /// A nameless file for a snapshot of a disk, which may be far larger than the host's memory.
    pub(super) fn new_disk_file(&self) -> Result<File> {
        let folder = self.disks.as_deref().unwrap_or(&self.folder);
        thawbox_vm::unnamed_file(folder).map_err(Error::file("write in", folder))
    }

    pub fn boot_session(&self, limits: Limits) -> Result<OwnedSession> {
        Ok(OwnedSession::new(self.boot(limits)?, self.profile(limits), Handle::default()))
    }

    pub fn boot(&self, limits: Limits) -> Result<AnyVm> {
        if self.manifest.is_live {
            return Err(Error::InvalidInput(format!(
                "{:?} is a snapshot of a sandbox, so it cannot be booted; choose another mode",
                self.name
            )));
        }
        let (memory, disk) = (limits.check(0)?.memory, self.disk_plan(limits));
        Ok(match &self.workers {
            Some(workers) => workers.boot(&self.image, memory, disk)?.into(),
            None => Vm::boot(self.kernel, self.image.clone(), memory)?.with_disk(disk).into(),
        })
    }

    pub(super) fn resume(
        &self,
        Saved { snapshot, state, key, .. }: &Saved,
        plan: RestorePlan,
        limits: Limits,
    ) -> Result<AnyVm> {
        let (image, disk) = (&self.image, self.disk_plan(limits));
        let memory = limits.check(snapshot.len() as u64)?.memory;
        Ok(match &self.workers {
            Some(workers) => workers.resume(image, *key, snapshot, plan, memory, disk)?.into(),
            None => {
                plan.resume(self.kernel, image, state, snapshot, memory)?.with_disk(disk).into()
            }
        })
    }

    pub(super) fn resume_lazily(
        &self,
        Saved { snapshot, state, .. }: &Saved,
        lazy: Lazy,
        limits: Limits,
    ) -> Result<AnyVm> {
        if self.workers.is_some() {
            let what =
                "a worker cannot follow a prefetch policy of its owner's; use `start_traced`";
            return Err(Error::InvalidInput(what.into()));
        }
        let memory = limits.check(snapshot.len() as u64)?.memory;
        let restore = |_: &mut dyn FnMut()| Ok(snapshot.restore_lazily(lazy)?);
        let vm = Vm::resume(self.kernel, self.image.clone(), state.clone(), restore, memory)?;
        Ok(vm.with_disk(self.disk_plan(limits)).into())
    }

    pub(super) fn damaged(&self, reason: impl Into<String>) -> Error {
        Error::DamagedTemplate { name: self.name.clone(), reason: reason.into() }
    }
}
