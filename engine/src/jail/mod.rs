//! The second wall: what a guest could still do if it took over the process that runs it.

mod calls;
mod files;
mod requests;
mod rules;
mod threads;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::time::{ClockId, clock_gettime};

use self::calls::Need;
pub use self::calls::{REFUSAL, seccomp};
use self::files::Access;
pub use self::files::landlock;
use crate::copy::{CopyIn, CopyOut};
use crate::vm::Hypervisor;
use crate::{RestoreMode, Result, Sandbox, Store, Template, trace};

static IS_ENTERED: AtomicBool = AtomicBool::new(false);

/// Confines this whole process, for the rest of its life, to running sandboxes.
///
/// In a jail the process can compute, start threads and use the descriptors that it has. It cannot
/// open a file, reach a socket, start a program or touch another process: such a call fails with
/// `ENOSYS`. Each `allow_` method opens what one kind of work needs. Where that is a file, Landlock
/// keeps the process to it; on a kernel without Landlock, any of the user's files can be reached in
/// the same way.
///
/// ```no_run
/// use thawbox::copy::CopyOut;
/// use thawbox::{Command, Jail, Sandbox, Template, Transfer};
///
/// let mut sandbox = Sandbox::start(&Template::open("default")?)?;
/// let results = CopyOut::new("out", "results/");
/// Jail::new().allow_sandbox(&sandbox).allow_copy_out(&results)?.enter()?;
///
/// sandbox.run(Command::new("sh").args(["-c", "date > out"]))?;
/// results.apply(&mut sandbox, Transfer::default())?;
/// assert!(std::fs::read("/etc/passwd").is_err());
/// # Ok::<(), thawbox::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Jail {
    needs: BTreeSet<Need>,
    paths: Vec<(PathBuf, Access)>,
}

impl Jail {
    /// A jail that allows nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the user has set `THAWBOX_JAIL=off`. The command and a pool's workers then enter no
    /// jail. [`enter`](Self::enter) does not ask.
    pub fn is_turned_off() -> bool {
        std::env::var_os("THAWBOX_JAIL").is_some_and(|value| value == "off")
    }

    /// Whether this host can keep a jail to the paths of its copies. If not, a guest belongs in
    /// [`Workers`](crate::Workers), which open no file at all.
    pub fn can_limit_copies() -> bool {
        files::version_for(Access::Add).is_some()
    }

    /// The same for [snapshots](Self::allow_snapshots).
    pub fn can_limit_snapshots() -> bool {
        files::version_for(Access::Keep).is_some()
    }

    /// For a worker whose VMs may be restored in `mode`, or in any that is not lazy.
    pub(crate) fn for_worker(mode: RestoreMode) -> Result<Self> {
        Hypervisor::get()?;
        // It tells which pages a guest has used or changed.
        thawbox_snapshotter::pagemap::keep_open();
        // A restore that needs what is missing says so.
        let _ = thawbox_snapshotter::reserve(mode.to_snapshotter().unwrap_or_default());
        let needs = [Need::StartVm, Need::TrackVm, Need::ServePool];
        Ok(Self { needs: needs.into(), paths: Vec::new() }.allow_mode(mode).clone())
    }

    /// Allows running a sandbox that has been started. Its guest does not run before its first
    /// command or copy, so a jail that is entered before those is there in time.
    /// [Prime](Sandbox::prime) it first.
    pub fn allow_sandbox(&mut self, sandbox: &Sandbox) -> &mut Self {
        if sandbox.is_in_worker() {
            self.needs.insert(Need::WakeWorker);
            return self;
        }
        self.allow_mode(sandbox.restore().mode)
    }

    /// Allows a [`Pool`](crate::Pool) without workers, whose sandboxes are of `template` and are
    /// restored in `mode`. What those need of the store and the kernel is taken now.
    pub fn allow_pool(&mut self, template: &Template, mode: RestoreMode) -> Result<&mut Self> {
        if let Some(folder) = template.prepare_for_pool(mode)? {
            self.allow_path(folder, Access::Read);
        }
        self.needs.extend([Need::StartVm, Need::TrackVm]);
        Ok(self.allow_mode(mode))
    }

    /// Allows reading what `copy` has listed.
    pub fn allow_copy_in(&mut self, copy: &CopyIn) -> &mut Self {
        copy.sources().fold(self, |jail, source| jail.allow_path(source, Access::Read))
    }

    /// Allows adding files to the folder that receives `copy`, which is made now. That is the
    /// target if it is a folder or ends in a slash, and otherwise the folder above it. Files there
    /// cannot be read, and can be removed or replaced only if the copy overwrites. If the folder is
    /// renamed, the copy follows it.
    pub fn allow_copy_out(&mut self, copy: &CopyOut) -> Result<&mut Self> {
        let folder = copy.make_folder()?;
        let access = if copy.removes_in(&folder) { Access::Replace } else { Access::Add };
        Ok(self.allow_path(folder, access))
    }

    /// Allows [snapshots](Sandbox::snapshot) of a sandbox, and so any change to `store`.
    pub fn allow_snapshots(&mut self, store: &Store) -> Result<&mut Self> {
        for folder in store.prepare_to_write()? {
            self.allow_path(folder, Access::Keep);
        }
        // It tells which pages have changed. Without it, a snapshot compares them all.
        self.allow_path("/proc/self/pagemap", Access::Read).needs.insert(Need::TrackVm);
        Ok(self)
    }

    /// Allows changing the settings of a terminal that is open, as for raw mode.
    pub fn allow_terminal(&mut self) -> &mut Self {
        self.needs.insert(Need::SetTerminal);
        self
    }

    /// Confines every thread, and forbids new privileges. No guest may be running. After an error
    /// the process may be confined in part, and should run none.
    ///
    /// Before Linux 7.0, a jail that allows files reaches the other threads through a handler for
    /// `SIGURG`, which is installed for the length of this call.
    pub fn enter(&self) -> Result<()> {
        // At its first use of a clock, rustix looks for the vDSO by calls that no jail allows.
        let _ = clock_gettime(ClockId::Monotonic);
        // In this order, since the filter forbids Landlock's own calls.
        trace::phase("enter Landlock", || files::confine(&self.paths))?;
        trace::phase("enter seccomp", || calls::confine(&self.needs))?;
        IS_ENTERED.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn allow_mode(&mut self, mode: RestoreMode) -> &mut Self {
        self.needs.extend(match mode {
            RestoreMode::Uffd => &[Need::RunVm, Need::ServeFaults][..],
            RestoreMode::Prefetch => &[Need::RunVm, Need::ServeFaults, Need::Prefetch],
            _ => &[Need::RunVm],
        });
        self
    }

    fn allow_path(&mut self, path: impl Into<PathBuf>, access: Access) -> &mut Self {
        self.needs.extend(match access {
            Access::Read => &[Need::Read][..],
            Access::Add => &[Need::Add],
            Access::Replace => &[Need::Add, Need::Remove],
            Access::Keep => &[Need::Read, Need::Add, Need::Remove, Need::KeepStore],
        });
        self.paths.push((path.into(), access));
        self
    }
}

pub fn is_entered() -> bool {
    IS_ENTERED.load(Ordering::Relaxed)
}
