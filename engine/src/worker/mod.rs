//! Jailed processes that hold VMs for their owner.
//!
//! They are the second wall for a process that cannot be jailed itself. They also spread a large
//! pool: KVM has each VM in a process told of every change to that process's page tables, so a
//! thousand VMs in one make each copy-on-write fault fifty times slower.

mod checks;
mod group;
mod launch;
mod member;
mod process;
mod protocol;
mod reach;
mod remote;
mod serve;
mod timed;

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use thawbox_snapshotter::{Error as SnapshotError, Snapshot, probe};
use thawbox_vm::{Baseline, DiskPlan, Image, RestorePlan};

pub use self::group::WorkerGroup;
pub use self::member::{Exemption, Member};
pub(crate) use self::process::Worker;
pub(crate) use self::protocol::{Launch, Source};
use self::reach::Reach;
pub use self::remote::Remote;
pub use self::serve::serve_pool;
use crate::volume::{Granted, Volumes};
use crate::{RestoreMode, Result, lock};

/// The most VMs that one process should hold: each slows down the others' page faults.
pub const VMS_PER_PROCESS: usize = 16;

/// [Jailed](crate::Jail) processes for VMs, started as they are needed. Clones share them.
///
/// Each holds [so many](crate::PoolOptions::VMS_PER_PROCESS) VMs, with no second wall between those. It
/// ends with its last VM, except for the one used last, which stays for as long as this does.
///
/// ```no_run
/// use thawbox::{Command, Sandbox, Store, Workers};
///
/// let store = Store::from_env()?.worker("thawbox");
/// let template = store.open("default", &mut |_| {})?.in_workers(&Workers::new("thawbox"));
/// let mut copy = Sandbox::start(&template)?.fork()?;
/// copy.run(&Command::new("date"))?;
/// # Ok::<(), thawbox::Error>(())
/// ```
#[derive(Clone)]
pub struct Workers {
    shared: Arc<Shared>,
    /// Those of the VMs that are started through this clone.
    volumes: Vec<Granted>,
}

struct Shared {
    program: PathBuf,
    group: Option<WorkerGroup>,
    running: Mutex<Running>,
}

/// Each VM holds its worker.
#[derive(Default)]
struct Running {
    all: Vec<Weak<Worker>>,
    /// Kept so that sandboxes that follow each other need no new process.
    last_used: Option<Arc<Worker>>,
}

impl Workers {
    /// `program` is the `thawbox` command of this very release, by path or by a name in `PATH`, or a
    /// program that calls [`serve_pool`] when its one argument is `worker`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self::with(program.into(), None)
    }

    /// The same, counted and throttled with the others in `group`.
    pub fn in_group(program: impl Into<PathBuf>, group: &WorkerGroup) -> Self {
        Self::with(program.into(), Some(group.clone()))
    }

    fn with(program: PathBuf, group: Option<WorkerGroup>) -> Self {
        let shared = Arc::new(Shared { program, group, running: Mutex::default() });
        Self { shared, volumes: Vec::new() }
    }

    /// The same processes, for VMs that have these volumes.
    pub(crate) fn serving(self, volumes: &Volumes) -> Self {
        Self { volumes: volumes.granted(), ..self }
    }

    /// How many processes there are now.
    pub fn count(&self) -> usize {
        lock(&self.shared.running).all.iter().filter(|worker| worker.strong_count() > 0).count()
    }

    /// Starts the process for a first sandbox that will be restored in `mode`, and have its disk in
    /// `disks`. If that fails, the sandbox's start says why.
    pub(crate) fn start_early(&self, mode: RestoreMode, disks: Arc<Path>) {
        let mode = RestorePlan::Mode(mode).lazy_mode();
        let _ = self.with_room(Reach { mode, disks: Some(disks), volumes: Vec::new() });
    }

    pub(crate) fn boot(&self, image: &Image, memory: u64, disk: DiskPlan) -> Result<Remote> {
        self.start(RestoreMode::Auto, image, (Source::Boot, &[]), memory, disk)
    }

    /// Starts a VM that can be rewound. `key` names the baseline.
    pub(crate) fn start_rewindable(
        &self,
        key: u64,
        baseline: &Baseline,
        memory: u64,
        disk: DiskPlan,
    ) -> Result<Remote> {
        let Baseline { image, flat, state, .. } = baseline;
        let source = Source::Baseline { key, len: flat.len(), state: state.encode() };
        self.start(RestoreMode::Auto, image, (source, &[flat.as_fd()]), memory, disk)
    }

    /// `key` names the snapshot with its image.
    pub(crate) fn resume(
        &self,
        image: &Image,
        key: u64,
        snapshot: &Snapshot,
        plan: RestorePlan,
        memory: u64,
        disk: DiskPlan,
    ) -> Result<Remote> {
        let files = match plan {
            // Unpacking it into a flat copy, and then copying from that, would do the work twice.
            RestorePlan::Mode(RestoreMode::Auto) => snapshot.lend(!snapshot.is_compressed()),
            RestorePlan::Mode(RestoreMode::Mmap) => snapshot.lend(true),
            RestorePlan::Shared => snapshot.lend_shared(),
            RestorePlan::Recording => snapshot.lend(false),
            _ => check_host(plan.lazy_mode()).and_then(|()| snapshot.lend(false)),
        }?;
        let files = Vec::from_iter(files.iter().map(AsFd::as_fd));
        self.start(plan.lazy_mode(), image, (Source::Snapshot { key, plan }, &files), memory, disk)
    }

    fn start(
        &self,
        mode: RestoreMode,
        image: &Image,
        (source, memory_files): (Source, &[BorrowedFd]),
        memory: u64,
        DiskPlan { limit, folder, base }: DiskPlan,
    ) -> Result<Remote> {
        let disk = base.map_or(Ok(Vec::new()), |base| base.lend(false))?;
        let files = image.files.iter().chain(&disk).map(AsFd::as_fd);
        let files = Vec::from_iter(files.chain(memory_files.iter().copied()));
        let (shapes, disk_files) = (image.shapes.clone(), disk.len());
        let launch = Launch { shapes, source, memory, disk: limit, disk_files };
        let reach = Reach { mode, disks: folder, volumes: self.volumes.clone() };
        Remote::start(self.with_room(reach)?, &launch, &files)
    }

    fn with_room(&self, reach: Reach) -> Result<Arc<Worker>> {
        let mut running = lock(&self.shared.running);
        let Running { all, last_used } = &mut *running;
        all.retain(|worker| worker.upgrade().is_some_and(|worker| worker.is_alive()));
        let has_room = |worker: &Arc<Worker>| {
            let is_last = last_used.as_ref().is_some_and(|last| Arc::ptr_eq(last, worker));
            let vms = Arc::strong_count(worker) - 1 - usize::from(is_last);
            worker.reach == reach && vms < VMS_PER_PROCESS
        };
        let worker = match all.iter().filter_map(Weak::upgrade).find(has_room) {
            Some(worker) => worker,
            None => {
                let worker = Arc::new(Worker::spawn(
                    &self.shared.program,
                    reach,
                    self.shared.group.clone(),
                )?);
                all.push(Arc::downgrade(&worker));
                worker
            }
        };
        let former = last_used.replace(worker.clone());
        // Ending a process takes time, so that is done outside the lock.
        drop(running);
        drop(former);
        Ok(worker)
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("program", &self.shared.program).finish_non_exhaustive()
    }
}

/// In its jail a worker cannot tell what the host lacks from what the jail forbids.
fn check_host(mode: RestoreMode) -> Result<(), SnapshotError> {
    if mode == RestoreMode::Prefetch {
        probe::io_uring()?;
    }
    if mode != RestoreMode::Auto {
        probe::userfaultfd()?;
    }
    Ok(())
}
