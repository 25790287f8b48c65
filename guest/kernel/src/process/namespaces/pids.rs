//! Namespaces of process ids. A thread has an id in its own, and in each around that.

use abi::message::Status;

use super::Namespace;
use crate::prelude::*;
use crate::process::{self, ID_LIMIT, Process, table};

/// Stands for an id that a namespace has not given out. Nothing has it.
const UNKNOWN: u32 = ID_LIMIT + 1;

/// What such a namespace holds.
#[derive(Default)]
struct Pids {
    /// The kernel's id and its own for each thread, group and session, and for some that have gone.
    ids: RefCell<Vec<(u32, u32)>>,
    /// How many were left when those were last taken out.
    in_use: Cell<usize>,
    last: Cell<u32>,
    /// Its first process, with whose end it ends.
    init: Cell<u32>,
    has_ended: Cell<bool>,
}

impl Pids {
    fn add(&self, id: u32) {
        let mut ids = self.ids.borrow_mut();
        if ids.len() > 2 * self.in_use.get() + 32 {
            let all = process::all();
            let names =
                |it: &Rc<Process>, id| [it.pid, it.group.get(), it.session_id()].contains(&id);
            let is_held =
                |id| process::find_thread(id).is_some() || all.iter().any(|it| names(it, id));
            ids.retain(|&(id, _)| is_held(id));
            self.in_use.set(ids.len());
        }
        ids.retain(|it| it.0 != id);
        loop {
            self.last.update(|last| (last + 1) % ID_LIMIT);
            if self.last.get() != 0 && ids.iter().all(|it| it.1 != self.last.get()) {
                break;
            }
        }
        if self.init.get() == 0 {
            self.init.set(id);
        }
        ids.push((id, self.last.get()));
    }
}

impl Namespace {
    /// What it calls the kernel's `id`, or zero if that is outside it.
    #[inline]
    pub fn pid_shown(&self, id: u32) -> u32 {
        if self.is_first() { id } else { self.pair_where(&|it| it.0 == id).map_or(0, |it| it.1) }
    }

    /// The kernel's id for its own `id`. Zero stays zero.
    #[inline]
    pub fn pid_meant(&self, id: u32) -> u32 {
        if self.is_first() || id == 0 {
            return id;
        }
        // The kernel may have given an id that has gone from here to an outsider.
        let is_inside = |&id: &u32| {
            let holder =
                process::find_thread(id).map(|it| it.process.clone()).or_else(|| process::find(id));
            holder.is_none_or(|it| it.pid_namespace.is_within(self))
        };
        self.pair_where(&|it| it.1 == id).map(|it| it.0).filter(is_inside).unwrap_or(UNKNOWN)
    }

    fn pair_where(&self, suits: &dyn Fn(&(u32, u32)) -> bool) -> Option<(u32, u32)> {
        self.state::<Pids>()?.ids.borrow().iter().copied().find(suits)
    }

    /// The kernel's id for a new thread of this namespace.
    #[inline]
    pub(in crate::process) fn new_pid(&self) -> Result<u32> {
        ensure(self.state::<Pids>().is_none_or(|pids| !pids.has_ended.get()), ENOMEM)?;
        let id = table::new_id_if_any().ok_or(EAGAIN)?;
        self.ancestry().filter_map(Self::state_or_default).for_each(|pids: Rc<Pids>| pids.add(id));
        Ok(id)
    }

    /// The process that takes its orphans.
    pub(in crate::process) fn reaper(&self) -> Rc<Process> {
        let pids = self.state::<Pids>().filter(|pids| !pids.has_ended.get());
        pids.and_then(|pids| process::find(pids.init.get())).unwrap_or_else(table::init)
    }
}

impl Process {
    /// What it calls the thread, process, group or session with the kernel's `id`.
    #[inline]
    pub fn pid_shown(&self, id: u32) -> u32 {
        self.pid_namespace.pid_shown(id)
    }

    /// The kernel's id for one that it has given.
    #[inline]
    pub fn pid_meant(&self, id: u32) -> u32 {
        self.pid_namespace.pid_meant(id)
    }

    /// Whether it is the first process of a namespace that a program has made.
    #[inline]
    pub fn leads_namespace(&self) -> bool {
        self.pid_namespace.state::<Pids>().is_some_and(|pids| pids.init.get() == self.pid)
    }

    /// If it leads a namespace, ends that with every process in it.
    pub(in crate::process) fn end_namespace(&self) {
        if self.leads_namespace() {
            self.pid_namespace.state::<Pids>().inspect(|pids| pids.has_ended.set(true));
            for member in
                process::all().iter().filter(|it| it.pid_namespace.is_within(&self.pid_namespace))
            {
                member.exit(Status::Signal(SIGKILL as u8));
            }
        }
    }
}

/// What the running process calls the kernel's `id`.
pub fn pid_shown(id: u32) -> u32 {
    process::current().map_or(id, |thread| thread.process.pid_shown(id))
}
