//! The second wall: what a guest could still do if it took over the process that runs it.

use crate::confine::{self, Access, Confinement, Need};
use crate::copy::{CopyIn, CopyOut};
use crate::{RestoreMode, Result, Sandbox, Store, Template, jailed};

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
pub struct Jail(Confinement);

impl Jail {
    /// A jail that allows nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the user has set `THAWBOX_JAIL=off`. The command and a pool's workers then enter no
    /// jail. [`enter`](Self::enter) does not ask.
    pub fn is_turned_off() -> bool {
        jailed::is_turned_off()
    }

    /// Whether this host can keep a jail to the paths of its copies. If not, a guest belongs in
    /// [`Workers`](crate::Workers), which open no file by name.
    pub fn can_limit_copies() -> bool {
        confine::can_limit(Access::Add)
    }

    /// The same for [snapshots](Self::allow_snapshots).
    pub fn can_limit_snapshots() -> bool {
        confine::can_limit(Access::Keep)
    }

    /// The same for a template's [volumes](crate::Volume). If not, workers are no better off: whichever
    /// process runs the guest must open their files.
    pub fn can_limit_volumes(template: &Template) -> bool {
        let mut folders = template.granted().into_iter().filter(|it| it.root.is_folder());
        folders.all(|it| confine::can_limit(Access::for_volume(&it.root)))
    }

    /// Allows running a sandbox that has been started, with its volumes. Its guest does not run before its first
    /// command or copy, so a jail that is entered before those is there in time.
    /// [Prime](Sandbox::prime) it first.
    pub fn allow_sandbox(&mut self, sandbox: &Sandbox) -> &mut Self {
        match sandbox.is_in_worker() {
            true => self.0.allow(&[Need::WakeWorker]),
            false => {
                self.0.allow_mode(sandbox.restore().mode);
                if sandbox.cpus() > 1 {
                    self.0.allow(&[Need::AddCpu]);
                }
                self.0.allow_disks(sandbox.disks());
                self.0.allow_volumes(&sandbox.granted());
            }
        }
        self
    }

    /// Allows a [`Pool`](crate::Pool) without workers, whose sandboxes are of `template` and are
    /// restored in `mode`. What those need of the store and the kernel is taken now.
    pub fn allow_pool(&mut self, template: &Template, mode: RestoreMode) -> Result<&mut Self> {
        if let Some(folder) = template.prepare_for_pool(mode)? {
            self.0.allow_path(folder, Access::Read);
        }
        self.0.allow(&[Need::StartVm, Need::AddCpu, Need::TrackVm]);
        self.0.allow_mode(mode);
        self.0.allow_disks(template.disks());
        self.0.allow_volumes(&template.granted());
        Ok(self)
    }

    /// Allows reading what `copy` has listed.
    pub fn allow_copy_in(&mut self, copy: &CopyIn) -> &mut Self {
        copy.sources().for_each(|source| self.0.allow_path(source, Access::Read));
        self
    }

    /// Allows adding files to the folder that receives `copy`, which is made now. That is the
    /// target if it is a folder or ends in a slash, and otherwise the folder above it. Files there
    /// cannot be read, and can be removed or replaced only if the copy overwrites. If the folder is
    /// renamed, the copy follows it.
    pub fn allow_copy_out(&mut self, copy: &CopyOut) -> Result<&mut Self> {
        let folder = copy.make_folder()?;
        let access = if copy.removes_in(&folder) { Access::Replace } else { Access::Add };
        self.0.allow_path(folder, access);
        Ok(self)
    }

    /// Allows [snapshots](Sandbox::snapshot) of a sandbox, and so any change to `store`.
    pub fn allow_snapshots(&mut self, store: &Store) -> Result<&mut Self> {
        for folder in store.prepare_to_write()? {
            self.0.allow_path(folder, Access::Keep);
        }
        // It tells which pages have changed. Without it, a snapshot compares them all.
        self.0.allow_path("/proc/self/pagemap", Access::Read);
        self.0.allow(&[Need::TrackVm]);
        Ok(self)
    }

    /// Allows accepting and serving the clients of ports that are [published](Sandbox::publish)
    /// already. No further port can be, and no connection can be made.
    pub fn allow_ports(&mut self) -> &mut Self {
        self.0.allow(&[Need::Accept]);
        self
    }

    /// Allows changing the settings of a terminal that is open, as for raw mode.
    pub fn allow_terminal(&mut self) -> &mut Self {
        self.0.allow(&[Need::SetTerminal]);
        self
    }

    /// Confines every thread, and forbids new privileges. No guest may be running. After an error
    /// the process may be confined in part, and should run none.
    ///
    /// Before Linux 7.0, a jail that allows files reaches the other threads through a handler for
    /// `SIGURG`, which is installed for the length of this call.
    pub fn enter(&self) -> Result<()> {
        self.0.enter()
    }
}
