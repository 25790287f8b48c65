//! Inside a worker: from the files that it is sent to a VM.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, Weak};

use thawbox_snapshotter::{Flat, Snapshot};

use super::protocol::{Launch, Source};
use super::reach::Reach;
use crate::kernel::LINUX;
use crate::{Error, Result, lock, volume};
use thawbox_vm::{Baseline, DiskPlan, Hypervisor, Image, Shape, State, Vm};

/// Keeps a VM's files mapped for others that start from the same.
pub type Mapping = Arc<dyn Send + Sync>;

#[derive(Default)]
pub struct Launcher {
    baselines: InUse<Baseline>,
    snapshots: InUse<Lent>,
}

struct Lent {
    image: Arc<Image>,
    state: Arc<State>,
    snapshot: Snapshot,
}

impl Launcher {
    /// `files` are `None` if this process had no room for them all.
    pub fn start(
        &self,
        Launch { shapes, source, memory, disk: limit, disk_files }: Launch,
        files: Option<Vec<File>>,
        reach: &Reach,
    ) -> Result<(Mapping, Vm)> {
        let place = shapes.len()..shapes.len() + disk_files;
        let mut files = files.filter(|files| files.len() >= place.end).ok_or_else(no_room)?;
        let base = (disk_files > 0).then(|| Snapshot::from_lent(files.drain(place).collect()));
        let disk = DiskPlan { limit, folder: reach.disks.clone(), base: base.transpose()? };
        let (mapping, mut vm) = self.start_memory(shapes, source, memory, files)?;
        volume::serve(&mut vm, &reach.volumes, limit);
        Ok((mapping, vm.with_disk(disk)))
    }

    fn start_memory(
        &self,
        shapes: Vec<Shape>,
        source: Source,
        limit: u64,
        files: Vec<File>,
    ) -> Result<(Mapping, Vm)> {
        match source {
            Source::Boot => {
                let (image, _) = take_image(shapes, files)?;
                Ok((image.clone(), Vm::boot(&LINUX, image, limit)?))
            }
            Source::Baseline { key, len, state } => {
                let baseline = self.baselines.get_or_make(key, || {
                    let (image, mut rest) = take_image(shapes, files)?;
                    let flat = Flat::from_file(rest.pop().ok_or_else(no_room)?, len)?;
                    Ok(Baseline::new(&LINUX, image, flat, decode(&state)?)?)
                })?;
                Ok((baseline.clone(), baseline.start(limit)?))
            }
            Source::Snapshot { key, plan } => {
                let lent = self.snapshots.get_or_make(key, || {
                    let (image, rest) = take_image(shapes, files)?;
                    let snapshot = Snapshot::from_lent(rest)?;
                    Ok(Lent { image, state: decode(snapshot.state())?, snapshot })
                })?;
                let vm = plan.resume(&LINUX, &lent.image, &lent.state, &lent.snapshot, limit)?;
                Ok((lent, vm))
            }
        }
    }
}

/// The image, and the files that follow its layers.
fn take_image(shapes: Vec<Shape>, mut files: Vec<File>) -> Result<(Arc<Image>, Vec<File>)> {
    let rest = files.split_off(shapes.len());
    Ok((Arc::new(Image::map(shapes, files)?), rest))
}

fn no_room() -> Error {
    Error::system("take the template's files")(io::Error::from_raw_os_error(libc::EMFILE))
}

fn decode(state: &[u8]) -> Result<Arc<State>> {
    let state = State::decode(state, Hypervisor::get()?);
    state.map(Arc::new).map_err(|reason| Error::InvalidInput(reason.into()))
}

/// Values by key, for as long as a VM holds them.
struct InUse<T>(Mutex<HashMap<u64, Weak<T>>>);

impl<T> Default for InUse<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> InUse<T> {
    fn get_or_make(&self, key: u64, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut all = lock(&self.0);
        if let Some(value) = all.get(&key).and_then(Weak::upgrade) {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        all.retain(|_, value| value.strong_count() > 0);
        all.insert(key, Arc::downgrade(&value));
        Ok(value)
    }
}
