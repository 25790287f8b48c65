//! A template's snapshots: the idle kernel and its runtime waiting for code, or else one sandbox.
//!
//! The first two hold nothing that cannot be made again, and their names say what they depend on.
//! So after an upgrade, or on another CPU, they are simply missing, and are remade.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use abi::layout::BLOCK;
use thawbox_snapshotter::{Flat, Snapshot};

use super::{Base, Store, Template, names_in, parallel, prepare};
use crate::{Error, Result, Runtime};
use thawbox_vm::{Hypervisor, STATE_VERSION, State};

/// An open snapshot, and the vCPU that goes with it.
#[derive(Clone)]
pub struct Saved {
    pub snapshot: Snapshot,
    pub state: Arc<State>,
    /// No other open snapshot has the same. By it a worker knows one that it has mapped already.
    pub key: u64,
    /// Its flat copy, once a pool has asked for it.
    flat: Arc<OnceLock<Flat>>,
}

impl Saved {
    /// Only the first call opens a file.
    pub fn flat(&self) -> Result<Flat> {
        let flat = match self.flat.get() {
            Some(flat) => flat,
            None => {
                let flat = self.snapshot.flat()?;
                self.flat.get_or_init(|| flat)
            }
        };
        let file = flat.as_fd().try_clone_to_owned();
        let file = file.map_err(Error::system("share a snapshot's memory"))?;
        Ok(Flat::from_file(file.into(), flat.len())?)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Idle,
    Warm,
    Live,
    /// The disk that goes with a live one.
    Disk,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Warm => "warm",
            Self::Live => "live",
            Self::Disk => "disk",
        }
    }

    /// The kind of a file that holds a memory.
    pub fn of_file(name: &str) -> Option<Self> {
        let (kind, _) = name.strip_suffix(".snap")?.split_once('-')?;
        [Self::Idle, Self::Warm, Self::Live].into_iter().find(|it| it.name() == kind)
    }

    pub fn path(self, base: &Base, folder: &Path) -> Result<PathBuf> {
        if matches!(self, Self::Live | Self::Disk) {
            return Ok(folder.join(self.file_name(base.manifest.build)));
        }
        let (mut hasher, features) = (DefaultHasher::new(), Hypervisor::get()?.fingerprint());
        (base.manifest.build, base.kernel.id, STATE_VERSION, features).hash(&mut hasher);
        if self == Self::Warm {
            base.settings().runtime_argv(true)?.hash(&mut hasher);
        }
        Ok(folder.join(self.file_name(hasher.finish())))
    }

    pub fn file_name(self, key: u64) -> String {
        format!("{}-{key:016x}.snap", self.name())
    }
}

/// The template, unless a snapshot has yet to be made.
pub fn open(base: &Arc<Base>, folder: &Path) -> Result<Option<Template>> {
    let open = |kind: &Kind| load(base, Snapshot::open(kind.path(base, folder)?)?);
    match assemble(base, kinds(base).iter().map(open)) {
        Err(error) if !base.manifest.is_live && error.is_missing_snapshot() => Ok(None),
        opened => opened.map(Some).map_err(|error| error.blaming(&base.name)),
    }
}

/// Makes the snapshots, in place of older ones. The caller holds the lock.
pub fn make(store: &Store, base: &Arc<Base>, folder: &Path) -> Result<Template> {
    let donors = store.donors(&base.name);
    for name in names_in(folder)?.iter().filter(|it| it.to_str().and_then(Kind::of_file).is_some())
    {
        // One that stays behind only takes up space.
        let _ = std::fs::remove_file(folder.join(name));
    }
    // These snapshots are of memory alone, so their guests get no disk.
    let confined =
        Arc::new(Base { workers: store.new_workers(), disks: None, ..Base::clone(base) });
    let made = parallel::map(kinds(base), |&kind| {
        load(base, prepare::make(&confined, kind, &donors, &kind.path(base, folder)?)?)
    });
    let template = assemble(base, made.into_iter())?;
    thawbox_snapshotter::tidy(folder)?;
    Ok(template)
}

fn kinds(base: &Base) -> &'static [Kind] {
    match (base.manifest.is_live, base.settings().runtime) {
        (true, _) => &[Kind::Live],
        (false, Runtime::None) => &[Kind::Idle],
        (false, _) => &[Kind::Idle, Kind::Warm],
    }
}

/// `saved` has a snapshot for each of [`kinds`].
fn assemble(base: &Arc<Base>, mut saved: impl Iterator<Item = Result<Saved>>) -> Result<Template> {
    let idle = saved.next().expect("a template has at least one kind")?;
    Ok(Template { base: base.clone(), idle, warm: saved.next().transpose()? })
}

pub fn load(base: &Base, snapshot: Snapshot) -> Result<Saved> {
    let state = State::decode(snapshot.state(), Hypervisor::get()?);
    let state =
        state.map_err(|reason| Error::ForeignSnapshot { name: base.name.clone(), reason })?;
    if !(snapshot.len() as u64).is_multiple_of(BLOCK) {
        return Err(base.damaged("its snapshot is not of a guest's memory"));
    }
    static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
    let key = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
    Ok(Saved { snapshot, state: Arc::new(state), key, flat: Arc::default() })
}
