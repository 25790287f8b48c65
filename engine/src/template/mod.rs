//! Templates: what sandboxes are made from.

mod idle;
mod manifest;
mod store;

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use abi::layout::{BLOCK, MAX_IMAGE, MAX_RAM};
use memmap2::{Advice, MmapOptions, MmapRaw};
use thawbox_snapshotter::{Memory, Snapshot};

pub(crate) use self::idle::blame;
use self::manifest::Manifest;
pub use self::manifest::{Info, Settings};
pub use self::store::{Progress, Store};
use crate::kernel::Kernel;
use crate::vm::{State, Vm};
use crate::{Error, RestoreMode, Result, trace};

/// The least RAM in which the kernel can run a small program and keep its reserve.
const MIN_MEMORY: u64 = 16 << 20;

/// A read-only root file system, default [`Settings`], and a snapshot of the idle guest kernel.
///
/// Clones are cheap. An open template stays whole if it is replaced or removed in its [`Store`];
/// only [`RestoreMode::Mmap`] needs its folder, for a cache.
#[derive(Clone)]
pub struct Template {
    base: Arc<Base>,
    snapshot: Snapshot,
    state: Arc<State>,
}

/// A template without its snapshot: enough to boot.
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
        let file = self.base.image_file.try_clone().map_err(Error::system("read the image"))?;
        Ok(thawbox_image::Tree::read_erofs(file)?)
    }

    pub(crate) fn start_vm(&self, mode: RestoreMode, memory: u64) -> Result<Vm> {
        let Some(mode) = mode.to_snapshotter() else { return self.base.start_vm(None, memory) };
        let restored = trace::phase("restore memory", || self.snapshot.restore(mode));
        (restored.map_err(Error::from))
            .and_then(|restored| self.base.start_vm(Some((restored, &self.state)), memory))
            .map_err(|error| blame(self.name(), error))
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
        let image = MmapOptions::new().map_raw_read_only(&image_file);
        let image = image.map_err(Error::file("map", &path))?;
        // Where the file system cannot do this, the guest only takes more faults.
        let _ = image.advise(Advice::HugePage);
        Ok(Self { name: name.into(), manifest, kernel, image_file, image: Arc::new(image) })
    }

    fn start_vm(&self, snapshot: Option<(Memory, &Arc<State>)>, memory: u64) -> Result<Vm> {
        let restored = snapshot.as_ref().map_or(0, |(memory, _)| memory.len() as u64);
        let limit = check_memory(memory, restored)?;
        let snapshot = snapshot.map(|(memory, state)| (memory, state.clone()));
        Vm::start(self.kernel, self.image.clone(), snapshot, limit)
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
