//! A template without its snapshots: enough to boot.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use abi::layout::{BLOCK, MAX_RAM};
use tempfile::NamedTempFile;
use thawbox_image::Tree;
use thawbox_snapshotter::Lazy;
use thawbox_vm::{Image, Kernel, RestorePlan, Vm};

use super::layers;
use super::manifest::{Manifest, Stamp};
use super::snapshots::Saved;
use crate::any_vm::AnyVm;
use crate::session::{OwnedSession, Profile};
use crate::{Error, Handle, Result, Settings, Workers};

/// The least RAM in which the kernel can run a small program and keep its reserve.
const MIN_MEMORY: u64 = 16 << 20;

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
    /// Where its guests run, if not in this process.
    pub workers: Option<Workers>,
    /// Held by a draft, whose layers must go if this process is killed.
    pub(super) _marker: Option<Arc<NamedTempFile>>,
}

impl Base {
    pub(super) fn open(
        name: &str,
        folder: &Path,
        manifest: Manifest,
        kernel: &'static Kernel,
    ) -> Result<Self> {
        let image = Arc::new(layers::open(name, folder, &manifest.image)?);
        Ok(Self {
            name: name.into(),
            folder: folder.into(),
            manifest,
            stamp: None,
            kernel,
            image,
            workers: None,
            _marker: None,
        })
    }

    pub fn in_workers(&self, workers: Option<Workers>) -> Arc<Self> {
        Arc::new(Self { workers, ..self.clone() })
    }

    pub fn settings(&self) -> &Settings {
        &self.manifest.settings
    }

    pub fn tree(&self) -> Result<Tree> {
        let files = self.image.files.iter().map(File::try_clone).collect::<Result<_, _>>();
        Ok(Tree::read_erofs_layers(files.map_err(Error::system("read the image"))?)?)
    }

    pub fn profile(&self, memory: u64) -> Profile {
        Profile::new(&self.name, self.settings(), memory)
    }

    pub fn boot_session(&self, memory: u64) -> Result<OwnedSession> {
        Ok(OwnedSession::new(self.boot(memory)?, self.profile(memory), Handle::default()))
    }

    pub fn boot(&self, memory: u64) -> Result<AnyVm> {
        if self.manifest.is_live {
            return Err(Error::InvalidInput(format!(
                "{:?} is a snapshot of a sandbox, so it cannot be booted; choose another mode",
                self.name
            )));
        }
        let limit = check_memory(memory, 0)?;
        Ok(match &self.workers {
            Some(workers) => AnyVm::from(workers.boot(&self.image, limit)?),
            None => AnyVm::from(Vm::boot(self.kernel, self.image.clone(), limit)?),
        })
    }

    pub(super) fn resume(
        &self,
        Saved { snapshot, state, key, .. }: &Saved,
        plan: RestorePlan,
        memory: u64,
    ) -> Result<AnyVm> {
        let (image, limit) = (&self.image, check_memory(memory, snapshot.len() as u64)?);
        Ok(match &self.workers {
            Some(workers) => AnyVm::from(workers.resume(image, *key, snapshot, plan, limit)?),
            None => AnyVm::from(plan.resume(self.kernel, image, state, snapshot, limit)?),
        })
    }

    pub(super) fn resume_lazily(
        &self,
        Saved { snapshot, state, .. }: &Saved,
        lazy: Lazy,
        memory: u64,
    ) -> Result<AnyVm> {
        if self.workers.is_some() {
            let what =
                "a worker cannot follow a prefetch policy of its owner's; use `start_traced`";
            return Err(Error::InvalidInput(what.into()));
        }
        let limit = check_memory(memory, snapshot.len() as u64)?;
        let restore = || Ok(snapshot.restore_lazily(lazy)?);
        Ok(AnyVm::from(Vm::resume(self.kernel, self.image.clone(), state.clone(), restore, limit)?))
    }

    pub(super) fn damaged(&self, reason: impl Into<String>) -> Error {
        Error::DamagedTemplate { name: self.name.clone(), reason: reason.into() }
    }
}

/// The whole blocks in a memory limit, if a guest whose snapshot has this size can run in them.
pub fn check_memory(memory: u64, snapshot: u64) -> Result<u64> {
    let least = MIN_MEMORY.max(snapshot);
    if !(least..=MAX_RAM).contains(&memory) {
        let (least, most) = (least >> 20, MAX_RAM >> 30);
        return Err(Error::InvalidInput(format!(
            "a sandbox cannot have {memory} bytes of memory; give it between {least}M and {most}G"
        )));
    }
    Ok(memory / BLOCK * BLOCK)
}
