//! Finding processes and threads by their ids.

use super::{Process, Thread};
use crate::prelude::*;
use crate::vfs::Caller;

/// Ids run up to this and then start again, as with Linux's largest `pid_max`.
pub const ID_LIMIT: u32 = 1 << 22;

frame::global! {
    static INIT: Rc<Process> = Rc::new(Process { name: RefCell::new(b"init".into()), ..Process::alone(1, Caller::kernel()) });
    static PROCESSES: RefCell<BTreeMap<u32, Rc<Process>>> = RefCell::default();
    /// The group and the pid of every process but the first.
    static GROUPS: RefCell<BTreeSet<(u32, u32)>> = RefCell::default();
    pub(super) static THREADS: RefCell<BTreeMap<u32, Rc<Thread>>> = RefCell::default();
    /// Programs get no id from this on.
    pub static PID_MAX: Cell<u64> = Cell::new(ID_LIMIT.into());
    static LAST_ID: Cell<u32> = Cell::new(1);
}

/// Process 1.
pub fn init() -> Rc<Process> {
    let init = INIT.clone();
    PROCESSES.borrow_mut().entry(init.pid).or_insert(init).clone()
}

pub(super) fn add(process: &Rc<Process>) {
    PROCESSES.borrow_mut().insert(process.pid, process.clone());
    GROUPS.borrow_mut().insert((process.group.get(), process.pid));
}

pub(super) fn remove(process: &Process) {
    GROUPS.borrow_mut().remove(&(process.group.get(), process.pid));
    PROCESSES.borrow_mut().remove(&process.pid);
}

pub(super) fn regroup(process: &Process, group: u32) {
    let mut groups = GROUPS.borrow_mut();
    groups.remove(&(process.group.replace(group), process.pid));
    groups.insert((group, process.pid));
}

/// The processes of a group, by pid. The table may change between one and the next.
pub(super) fn members(group: u32) -> impl Iterator<Item = Rc<Process>> {
    let after =
        move |pid| find(GROUPS.borrow().range((group, pid + 1)..=(group, u32::MAX)).next()?.1);
    core::iter::successors(after(0), move |member| after(member.pid))
}

/// Every process, zombies included, by pid.
pub fn all() -> Vec<Rc<Process>> {
    PROCESSES.borrow().values().cloned().collect()
}

pub fn find(pid: u32) -> Option<Rc<Process>> {
    PROCESSES.borrow().get(&pid).cloned()
}

pub fn find_thread(tid: u32) -> Option<Rc<Thread>> {
    THREADS.borrow().get(&tid).cloned()
}

/// The id that was given out last.
pub fn last_id() -> u32 {
    LAST_ID.get()
}

/// Has the search for the next id start after this one.
pub fn set_last_id(id: u32) -> Result {
    ensure(id <= PID_MAX.get() as u32, EINVAL).map(|()| LAST_ID.set(id.max(1)))
}

/// An id that no thread, process or group has, and that is below [`PID_MAX`].
pub(super) fn new_id_if_any() -> Option<u32> {
    next_free(PID_MAX.get() as u32)
}

/// The same for the host's jobs, which no setting can stop. RAM runs out long before these ids do.
pub(super) fn new_id() -> u32 {
    new_id_if_any().or_else(|| next_free(ID_LIMIT)).expect("no RAM holds that many threads")
}

fn next_free(limit: u32) -> Option<u32> {
    let is_free =
        |&id: &u32| find(id).is_none() && find_thread(id).is_none() && members(id).next().is_none();
    let first = (LAST_ID.get() + 1).min(limit);
    (first..limit).chain(2..first).find(is_free).inspect(|&id| LAST_ID.set(id))
}

/// How many threads there are.
pub fn thread_count() -> usize {
    THREADS.borrow().len()
}
