//! A template without its snapshots: enough to boot.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use abi::layout::{BLOCK, MAX_RAM};
use tempfile::NamedTempFile;
use thawbox_image::Tree;
use thawbox_snapshotter::{Memory, Snapshot};

use super::layers;
use super::manifest::{Manifest, Stamp};
use super::snapshots::Saved;
use crate::kernel::Kernel;
use crate::vm::{Image, Vm};
use crate::{Error, Result, Settings};

/// The least RAM in which the kernel can run a small program and keep its reserve.
const MIN_MEMORY: u64 = 16 << 20;

#[derive(Clone)]
pub struct Base {
    pub name: String,
    /// Where it was opened.
    pub(super) folder: PathBuf,
    pub(super) manifest: Manifest,
    /// That of the manifest's file, if it was read from one.
    pub(super) stamp: Option<Stamp>,
    pub(super) kernel: &'static Kernel,
    pub(super) image: Arc<Image>,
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
            _marker: None,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.manifest.settings
    }

    pub fn tree(&self) -> Result<Tree> {
        let files = self.image.files.iter().map(File::try_clone).collect::<Result<_, _>>();
        Ok(Tree::read_erofs_layers(files.map_err(Error::system("read the image"))?)?)
    }

    pub fn boot(&self, memory: u64) -> Result<Vm> {
        if self.manifest.is_live {
            return Err(Error::InvalidInput(format!(
                "{:?} is a snapshot of a sandbox, so it cannot be booted; choose another mode",
                self.name
            )));
        }
        Vm::boot(self.kernel, self.image.clone(), check_memory(memory, 0)?)
    }

    pub(super) fn resume(
        &self,
        Saved { snapshot, state, .. }: &Saved,
        restore: impl FnOnce(&Snapshot) -> thawbox_snapshotter::Result<Memory>,
        memory: u64,
    ) -> Result<Vm> {
        let limit = check_memory(memory, snapshot.len() as u64)?;
        let restore = || Ok(restore(snapshot)?);
        Vm::resume(self.kernel, self.image.clone(), state.clone(), restore, limit)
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
