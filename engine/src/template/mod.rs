//! Templates: what sandboxes are made from.

mod archive;
mod base;
mod clients;
mod layers;
mod leftovers;
mod live;
mod manifest;
mod parallel;
mod part;
mod prepare;
mod private;
mod progress;
mod snapshots;
mod steps;
mod store;
mod sync;
mod typical;
mod upkeep;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use thawbox_snapshotter::{Lazy, Mode, PAGE_SIZE, Snapshot};

pub(crate) use self::base::Base;
pub(crate) use self::live::Origin;
pub use self::manifest::Info;
use self::manifest::Stamp;
pub use self::progress::Progress;
use self::snapshots::Saved;
pub use self::steps::{Step, StepKey, StepSandbox};
pub use self::store::Store;
pub(crate) use self::store::default_content;
pub use self::upkeep::{Details, ImageLayer};
use crate::any_vm::AnyVm;
use crate::options::Limits;
use crate::session::Profile;
use crate::volume::{Granted, Volumes};
use crate::{Error, Options, RestoreMode, Result, Settings, Volume, Workers};
use thawbox_vm::{Baseline, DiskPlan, RestorePlan};

/// A read-only root file system, default [`Settings`], and snapshots: one of the idle guest kernel,
/// and one of its [`Runtime`](crate::Runtime) waiting for code. Or else it is a
/// [snapshot of a sandbox](crate::Sandbox::snapshot).
///
/// Clones are cheap. An open template stays whole if it is replaced or removed in its [`Store`];
/// only [`RestoreMode::Mmap`](crate::RestoreMode::Mmap) needs its folder, for a cache.
#[derive(Clone)]
pub struct Template {
    base: Arc<Base>,
    idle: Saved,
    warm: Option<Saved>,
}

impl Template {
    /// The name of the template that is built on first use, from the host's system programs.
    pub const DEFAULT: &str = "default";

    /// The names by which E2B's clients ask a server for the default, unless templates have them.
    pub const ALIASES: [&str; 2] = ["base", "code-interpreter-v1"];

    /// Opens a template in [the user's store](Store::from_env), showing no progress.
    pub fn open(name: &str) -> Result<Self> {
        Store::from_env()?.open(name, &mut |_| {})
    }

    /// The same template, whose sandboxes, pools and forks all keep their VMs in `workers`.
    #[must_use]
    pub fn in_workers(&self, workers: &Workers) -> Self {
        Self { base: self.base.in_workers(Some(workers.clone())), ..self.clone() }
    }

    /// The same template, whose sandboxes, pools and forks all have these volumes mounted, in place of
    /// any that it had. A [snapshot](crate::Sandbox::snapshot) has none.
    ///
    /// If this is a snapshot of a sandbox that had a volume at the same path in the same mode, its
    /// programs go on with what they had open there, and an overlay has its changes.
    pub fn with_volumes(&self, volumes: impl IntoIterator<Item = Volume>) -> Result<Self> {
        let base = self.base.with_volumes(Volumes::new(volumes, self.settings())?);
        Ok(Self { base, ..self.clone() })
    }

    /// What its sandboxes have mounted, with absolute paths in the sandbox.
    pub fn volumes(&self) -> &[Volume] {
        self.base.volumes.all()
    }

    pub(crate) fn granted(&self) -> Vec<Granted> {
        self.base.volumes.granted()
    }

    pub(crate) fn workers(&self) -> Option<&Workers> {
        self.base.workers.as_ref()
    }

    /// Its name in the store.
    pub fn name(&self) -> &str {
        &self.base.name
    }

    /// The defaults for its sandboxes.
    pub fn settings(&self) -> &Settings {
        &self.base.manifest.settings
    }

    /// Whether its store still has it under its name: it has been neither replaced nor removed.
    /// This takes one system call, so a service can ask before every run.
    pub fn is_current(&self) -> bool {
        self.base.stamp.is_some() && self.base.stamp == Stamp::of(&self.base.folder)
    }

    /// The files of its image, as the start of another template.
    pub fn tree(&self) -> Result<thawbox_image::Tree> {
        self.base.tree()
    }

    /// Whether it is a snapshot of a sandbox, which may have files that its image lacks.
    pub fn is_live(&self) -> bool {
        self.base.manifest.is_live
    }

    /// The number of pages in the snapshot that a sandbox with these options starts from.
    pub fn pages(&self, options: Options) -> u32 {
        (self.snapshot(options.is_warm).len() / PAGE_SIZE) as u32
    }

    pub(crate) fn origin(&self, options: Options) -> Origin {
        let parent = options.uses_snapshot().then(|| self.snapshot(options.is_warm).clone());
        Origin { base: self.base.clone(), parent, disk: self.base.disk.clone(), is_rebooted: false }
    }

    pub(crate) fn profile(&self, options: Options) -> Profile {
        Profile {
            volumes: self.base.volumes.clone(),
            knows_runtime: self.starts_warm(options),
            has_own_kernel: self.idle.state.kernel == self.base.kernel.id,
            ..self.base.profile(self.limits(options))
        }
    }

    pub(crate) fn starts_warm(&self, options: Options) -> bool {
        /// What code needs beside the waiting runtime.
        const ROOM: u64 = 4 << 20;
        /// A smaller sandbox would miss the 12 MiB of modules that a new runtime does not hold.
        const AMPLE: u64 = 96 << 20;
        let fits = |warm: &Saved| {
            let needed = (warm.snapshot.len() as u64 + ROOM).max(AMPLE);
            self.limits(options).memory >= needed.min(self.settings().memory)
        };
        options.is_warm && self.warm.as_ref().is_some_and(fits) && options.uses_snapshot()
    }

    pub(crate) fn snapshot(&self, is_warm: bool) -> &Snapshot {
        &self.saved(is_warm).snapshot
    }

    /// The same options, with nothing left to this template's defaults.
    pub(crate) fn settle(&self, options: Options) -> Result<Options> {
        let is_warm = self.starts_warm(options);
        let restored = if options.uses_snapshot() { self.snapshot(is_warm).len() } else { 0 };
        let Limits { memory, disk, cpus } = self.limits(options).check(restored as u64)?;
        Ok(options.warm(is_warm).memory(memory).disk(disk).cpus(cpus))
    }

    pub(crate) fn start_vm(&self, options: Options) -> Result<AnyVm> {
        match options.restore {
            RestoreMode::Boot => self.base.boot(self.limits(options)),
            RestoreMode::Auto if options.shares_memory => self.resume(options, RestorePlan::Shared),
            mode => self.resume(options, RestorePlan::Mode(mode)),
        }
    }

    pub(crate) fn resume(&self, options: Options, plan: RestorePlan) -> Result<AnyVm> {
        let saved = self.saved(options.is_warm);
        let resumed = self.base.resume(saved, plan, self.limits(options));
        resumed.map_err(|error| error.blaming(self.name()))
    }

    pub(crate) fn resume_lazily(&self, options: Options, lazy: Lazy) -> Result<AnyVm> {
        let saved = self.saved(options.is_warm);
        let resumed = self.base.resume_lazily(saved, lazy, self.limits(options));
        resumed.map_err(|error| error.blaming(self.name()))
    }

    pub(crate) fn baseline(&self, is_warm: bool) -> Result<Baseline> {
        let saved = self.saved(is_warm);
        let flat = saved.flat().map_err(|error| error.blaming(self.name()))?;
        Ok(Baseline::new(self.base.kernel, self.base.image.clone(), flat, saved.state.clone())?)
    }

    /// That of the snapshot that a sandbox starts from, for workers.
    pub(crate) fn key(&self, is_warm: bool) -> u64 {
        self.saved(is_warm).key
    }

    fn limits(&self, options: Options) -> Limits {
        self.base.limits(options)
    }

    pub(crate) fn disk_plan(&self, options: Options) -> DiskPlan {
        self.base.disk_plan(self.limits(options))
    }

    /// Where its sandboxes' disks are made.
    pub(crate) fn disks(&self) -> Option<&Path> {
        self.base.disks.as_deref()
    }

    /// Does now what a pool's first restores in `mode` would need the store or a new kernel object
    /// for. Returns the folder that they will still read, if any.
    pub(crate) fn prepare_for_pool(&self, mode: RestoreMode) -> Result<Option<&Path>> {
        let prepare = |saved: &Saved| match mode {
            // A compressed snapshot's flat copy is made in memory, when it is needed.
            RestoreMode::Auto if !self.settings().compress => saved.flat().map(drop),
            RestoreMode::Mmap => Ok(saved.snapshot.restore(Mode::Mmap).map(drop)?),
            _ => Ok(mode.to_snapshotter().map_or(Ok(()), thawbox_snapshotter::reserve)?),
        };
        let mut all = [&self.idle].into_iter().chain(&self.warm);
        all.try_for_each(prepare).map_err(|error| error.blaming(self.name()))?;
        Ok(matches!(mode, RestoreMode::Mmap | RestoreMode::Prefetch).then_some(&self.base.folder))
    }

    fn saved(&self, is_warm: bool) -> &Saved {
        self.warm.as_ref().filter(|_| is_warm).unwrap_or(&self.idle)
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Template").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// A folder that is not there is empty.
fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    match fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
            .map_err(Error::file("read", folder)),
    }
}
