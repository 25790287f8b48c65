//! The runtime that has started ahead of time, and whether a job can use it.

use abi::message::{ORDERS, Spawn, Status, Unfit};

use super::runtime::Runtime;
use crate::mm::Memory;
use crate::prelude::*;
use crate::process::{self, Process, State};
use crate::sched::SHOWN_COUNT;
use crate::vfs::{Inode, dependencies};

frame::global! {
    static STANDBY: RefCell<Result<Standby, Unfit>> = RefCell::new(Err(Unfit::Absent));
    static IS_KEPT: Cell<bool> = Cell::new(false);
    /// The standby's session, if it has what another job could run into.
    static CONFLICTING_SESSION: Cell<Option<u32>> = Cell::new(None);
}

pub struct Standby {
    pub runtime: Runtime,
    /// The environment that it started with.
    env: Vec<Vec<u8>>,
    /// The names of the variables that it has read.
    variables: Vec<Vec<u8>>,
    has_sought_terminal: bool,
    /// How many CPUs it has been told of, if it has asked.
    cpus: Option<u32>,
    copying: Option<Copying>,
}

/// How a runtime is copied for a job.
#[derive(Clone, Copy)]
pub enum Copying {
    /// It forks when it is told to.
    Fork,
    /// The kernel copies it, with its threads.
    Replica,
}

/// How a job gets the standby.
pub enum Share {
    Whole(Runtime),
    /// It stays the standby, and the job is to be a copy of it.
    Copy(Runtime, Copying),
}

impl Standby {
    /// For a runtime that has yet to start.
    pub fn new(runtime: Runtime, env: Vec<Vec<u8>>) -> Self {
        dependencies::start_noting();
        SHOWN_COUNT.take();
        let (variables, has_sought_terminal, cpus, copying) = Default::default();
        Self { runtime, env, variables, has_sought_terminal, cpus, copying }
    }

    /// Takes in what the runtime has declared, and keeps it for a job.
    pub fn stand_by(mut self) {
        dependencies::stop_noting();
        self.cpus = SHOWN_COUNT.get();
        for entry in self.runtime.take_written().split(|&byte| byte == 0) {
            if let Some(path) = entry.strip_prefix(b"=held ") {
                dependencies::leave_to_runtime(path);
            } else if let Some(pattern) = entry.strip_prefix(b"=absent ") {
                dependencies::depend_on_absence(pattern);
            } else if entry == b"=terminal" {
                self.has_sought_terminal = true;
            } else if entry == b"=forks" {
                self.copying = Some(Copying::Fork);
            } else if entry == b"=replicable" {
                self.copying = Some(Copying::Replica);
            } else if !entry.is_empty() {
                self.variables.push(entry.into());
            }
        }
        let process = &self.runtime.launched.process;
        if holds_resources(process) {
            CONFLICTING_SESSION.set(Some(process.pid));
            self.copying = None;
        }
        process.memory().inspect(|memory| memory.is_costly_to_copy.set(true));
        *STANDBY.borrow_mut() = Ok(self);
    }

    /// Whether it would have found the same, had it been started for `request`.
    fn check(&self, request: &Spawn) -> Result<(), Unfit> {
        if self.runtime.launched.process.state.get() != State::Running {
            return Err(Unfit::Ended);
        } else if let Some(mut path) = dependencies::changed() {
            path.truncate(PATH_MAX as usize);
            return Err(Unfit::File { path });
        } else if request.terminal.is_some() && self.has_sought_terminal {
            return Err(Unfit::Terminal);
        } else if let Some(count) = self.cpus.filter(|&count| count != frame::cpus::count()) {
            return Err(Unfit::Cpus(count));
        } else if self.variables.is_empty() {
            return Ok(());
        }
        let changes = request.env.iter().filter(|it| !self.env.contains(it));
        let mut names = changes.filter_map(|it| it.split(|&byte| byte == b'=').next());
        let name = names.find(|name| self.variables.iter().any(|it| it == name));
        name.map_or(Ok(()), |name| {
            Err(Unfit::Variable { name: name[..name.len().min(PATH_MAX as usize)].into() })
        })
    }
}

/// Whether it has sockets, open files or children, and so perhaps a port or a lock.
fn holds_resources(runtime: &Process) -> bool {
    let descriptors = runtime.descriptors();
    let numbers = descriptors.numbers().into_iter().filter(|&fd| fd as usize > ORDERS);
    let is_resource = |inode: &Inode| match inode.kind() {
        S_IFSOCK => true,
        S_IFCHR => false,
        _ => inode.superblock.file_system.stores_files(),
    };
    numbers.flat_map(|fd| descriptors.get(fd)).any(|file| is_resource(&file.inode))
        || family(runtime.pid).len() > 1
}

/// The living processes of a session, and their descendants.
fn family(session: u32) -> Vec<Rc<Process>> {
    let belongs = |process: &Rc<Process>| {
        let mut line = core::iter::successors(Some(process.clone()), |it| it.parent());
        process.status().is_none() && line.any(|it| it.session_id() == session)
    };
    process::all().into_iter().filter(belongs).collect()
}

/// Whether a job that does not become the standby must first have it [`make_way`].
pub fn conflicts() -> bool {
    CONFLICTING_SESSION.get().is_some()
}

/// Ends the standby, and waits until all that it had is free.
pub async fn make_way() {
    *STANDBY.borrow_mut() = Err(Unfit::Displaced);
    let family = CONFLICTING_SESSION.get().map(family).unwrap_or_default();
    family.iter().for_each(|process| process.exit(Status::Signal(SIGKILL as u8)));
    for process in family {
        while process.status().is_none() {
            process.queue.wait().await;
        }
    }
    CONFLICTING_SESSION.set(None);
}

pub fn memory() -> Option<Rc<Memory>> {
    STANDBY.borrow().as_ref().ok()?.runtime.launched.process.memory()
}

/// Sets whether jobs get copies of the standby, if those can be made.
pub fn keep(is_kept: bool) {
    IS_KEPT.set(is_kept);
}

pub fn claim(request: &Spawn) -> Result<Share, Unfit> {
    match &*STANDBY.borrow() {
        Ok(standby @ Standby { copying: Some(copying), .. }) if IS_KEPT.get() => {
            return standby.check(request).map(|()| Share::Copy(standby.runtime.clone(), *copying));
        }
        _ => {}
    }
    claim_whole(request).map(Share::Whole)
}

/// Leaves no standby.
pub fn claim_whole(request: &Spawn) -> Result<Runtime, Unfit> {
    let mut slot = STANDBY.borrow_mut();
    let standby = slot.as_ref().map_err(Unfit::clone)?;
    standby.check(request)?;
    let runtime = standby.runtime.clone();
    let reason = if IS_KEPT.get() { Unfit::Uncopied } else { Unfit::Used };
    CONFLICTING_SESSION.set(None);
    // Freeing its lists would write to pages that the job has no other use for.
    if let Ok(Standby { env, variables, .. }) = core::mem::replace(&mut *slot, Err(reason)) {
        core::mem::forget((env, variables));
    }
    Ok(runtime)
}
