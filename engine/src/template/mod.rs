//! Templates: what sandboxes are made from.

mod manifest;
mod snapshots;
mod store;

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use abi::layout::{BLOCK, MAX_IMAGE, MAX_RAM};
use memmap2::MmapRaw;
use thawbox_snapshotter::{Memory, Snapshot};

use self::manifest::Manifest;
pub use self::manifest::{Info, Settings};
use self::snapshots::Saved;
pub(crate) use self::snapshots::blame;
pub(crate) use self::store::default_content;
pub use self::store::{Progress, Store};
use crate::kernel::Kernel;
use crate::vm::{self, Seed, Vm};
use crate::{Error, Options, Result};

/// The least RAM in which the kernel can run a small program and keep its reserve.
const MIN_MEMORY: u64 = 16 << 20;

/// A read-only root file system, default [`Settings`], and snapshots: one of the idle guest kernel,
/// and one of its [`Runtime`](crate::Runtime) waiting for code.
///
/// Clones are cheap. An open template stays whole if it is replaced or removed in its [`Store`];
/// only [`RestoreMode::Mmap`](crate::RestoreMode::Mmap) needs its folder, for a cache.
#[derive(Clone)]
pub struct Template {
    base: Arc<Base>,
    idle: Saved,
    warm: Option<Saved>,
}

/// A template without its snapshots: enough to boot.
struct Base {
    name: String,
    manifest: Manifest,
    kernel: &'static Kernel,
    image_file: File,
    image: Arc<MmapRaw>,
}

impl Template {
    /// The name of the template that is built on first use, from the host's system programs.
    pub const DEFAULT: &str = "default";

    /// Opens a template in [the user's store](Store::from_env), showing no progress.
    pub fn open(name: &str) -> Result<Self> {
        Store::from_env()?.open(name, &mut |_| {})
    }

    /// Its name in the store.
    pub fn name(&self) -> &str {
        &self.base.name
    }

    /// The defaults for its sandboxes.
    pub fn settings(&self) -> &Settings {
        &self.base.manifest.settings
    }

    /// Its files, as the start of another template.
    pub fn tree(&self) -> Result<thawbox_image::Tree> {
        Ok(thawbox_image::Tree::read_erofs(self.image_file()?)?)
    }

    /// The same options, with nothing left to this template's defaults.
    pub(crate) fn settle(&self, options: Options) -> Result<Options> {
        let is_warm = options.is_warm && self.warm.is_some() && options.uses_snapshot();
        let restored = if options.uses_snapshot() { self.saved(is_warm).snapshot.len() } else { 0 };
        let memory = options.memory.unwrap_or(self.settings().memory);
        Ok(options.warm(is_warm).memory(check_memory(memory, restored as u64)?))
    }

    pub(crate) fn start_vm(&self, options: Options) -> Result<Vm> {
        let memory = options.memory.unwrap_or(self.settings().memory);
        let Some(mode) = options.restore.to_snapshotter() else { return self.base.boot(memory) };
        let resumed =
            self.base.resume(self.saved(options.is_warm), move |it| it.restore(mode), memory);
        resumed.map_err(|error| blame(self.name(), error))
    }

    pub(crate) fn seed(&self, is_warm: bool) -> Result<Seed> {
        let Saved { snapshot, state } = self.saved(is_warm);
        let flat = snapshot.flat().map_err(|error| blame(self.name(), error.into()))?;
        Seed::new(self.base.kernel, self.image_file()?, flat, state.clone())
    }

    fn saved(&self, is_warm: bool) -> &Saved {
        self.warm.as_ref().filter(|_| is_warm).unwrap_or(&self.idle)
    }

    fn image_file(&self) -> Result<File> {
        self.base.image_file.try_clone().map_err(Error::system("read the image"))
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Template").field("name", &self.name()).finish_non_exhaustive()
    }
}

impl Base {
    fn open(name: &str, folder: &Path, kernel: &'static Kernel) -> Result<Self> {
        let damaged = |reason| Error::DamagedTemplate { name: name.into(), reason };
        let manifest = Manifest::read(name, folder)?;
        let path = folder.join(manifest.image_name());
        let image_file = File::open(&path).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::NotFound => damaged("its image is missing".into()),
            _ => Error::file("open", &path)(cause),
        })?;
        let (size, expected) =
            (image_file.metadata().map_err(Error::file("read", &path))?.len(), manifest.image_size);
        if size != expected || !(1..=MAX_IMAGE).contains(&size) {
            return Err(damaged(format!("its image has {size} bytes instead of {expected}")));
        }
        let image = vm::map_image(&image_file)?;
        Ok(Self { name: name.into(), manifest, kernel, image_file, image })
    }

    fn boot(&self, memory: u64) -> Result<Vm> {
        Vm::boot(self.kernel, self.image.clone(), check_memory(memory, 0)?)
    }

    fn resume(
        &self,
        Saved { snapshot, state }: &Saved,
        restore: impl FnOnce(&Snapshot) -> thawbox_snapshotter::Result<Memory> + Send + 'static,
        memory: u64,
    ) -> Result<Vm> {
        let limit = check_memory(memory, snapshot.len() as u64)?;
        let snapshot = snapshot.clone();
        let restore = move || Ok(restore(&snapshot)?);
        Vm::resume(self.kernel, self.image.clone(), state.clone(), restore, limit)
    }
}

/// The whole blocks in a memory limit, if a guest whose snapshot has this size can run in them.
fn check_memory(memory: u64, snapshot: u64) -> Result<u64> {
    let least = MIN_MEMORY.max(snapshot);
    if !(least..=MAX_RAM).contains(&memory) {
        let (least, most) = (least >> 20, MAX_RAM >> 30);
        return Err(Error::InvalidInput(format!(
            "a sandbox cannot have {memory} bytes of memory; give it between {least}M and {most}G"
        )));
    }
    Ok(memory / BLOCK * BLOCK)
}
