//! Process groups, sessions, and stopping and continuing: the kernel's half of job control.

use super::{Process, Report, State, table};
use crate::prelude::*;
use crate::sched::Events;
use crate::signal::Info;
use crate::tty::Attachment;

frame::global! {
    /// While no process is stopped, an exit need not look for groups that it leaves orphaned.
    static STOPPED: Cell<usize> = Cell::new(0);
}

/// Process groups that share a controlling terminal, or the lack of one. A process that gives up
/// the terminal by itself gets a copy without it, so sessions are compared by their ids.
pub struct Session {
    /// The pid of its leader.
    pub id: u32,
    pub attachment: RefCell<Attachment>,
    /// Whether its terminal is a job's, which is hung up only when the job's helpers have finished.
    pub outlasts_leader: Cell<bool>,
}

impl Session {
    pub fn new(id: u32) -> Rc<Self> {
        Rc::new(Self { id, attachment: RefCell::default(), outlasts_leader: Cell::new(false) })
    }
}

pub fn group_members(group: u32) -> Vec<Rc<Process>> {
    table::members(group).collect()
}

/// Sends a signal from the kernel to every process of a group.
pub fn signal_group(group: u32, signal: u32) {
    table::members(group).for_each(|process| process.signal(Info::from_kernel(signal)));
}

/// Whether the group has no parent that could continue it: one in its session but outside it.
pub fn is_orphaned(group: u32) -> bool {
    let is_anchored =
        |member: Rc<Process>| member.parent().is_some_and(|parent| parent.controls(&member));
    !table::members(group).filter(|member| member.status().is_none()).any(is_anchored)
}

/// Sees to what `process` leaves behind. A stopped group that nobody can continue is hung up.
pub(super) fn hang_up_orphans<'a>(
    process: &Process,
    children: impl Iterator<Item = &'a Rc<Process>>,
) {
    if process.session_id() == process.pid && !process.session.borrow().outlasts_leader.get() {
        process.session.borrow().lose_leader();
    }
    if STOPPED.get() == 0 {
        return;
    }
    let own = process
        .parent()
        .is_some_and(|parent| parent.controls(process))
        .then(|| process.group.get());
    let theirs = children.filter(|child| process.controls(child)).map(|child| child.group.get());
    for group in theirs.chain(own).collect::<BTreeSet<_>>() {
        if is_orphaned(group)
            && table::members(group).any(|member| member.state.get() == State::Stopped)
        {
            signal_group(group, SIGHUP);
            signal_group(group, SIGCONT);
        }
    }
}

impl Process {
    pub fn session_id(&self) -> u32 {
        self.session.borrow().id
    }

    /// Makes the process the leader of a new session and group.
    pub fn lead_session(&self) -> Result {
        ensure(table::members(self.pid).next().is_none(), EPERM)?;
        self.session.replace(Session::new(self.pid));
        table::regroup(self, self.pid);
        Ok(())
    }

    /// Makes the process a child of init with a session of its own, as a job's first process is.
    pub fn become_independent(self: &Rc<Self>) -> Result {
        self.parent().inspect(|parent| parent.disown(self));
        table::init().adopt(self);
        self.lead_session()
    }

    /// Moves `target`, which is this process or a child of it, into `group`.
    pub fn move_to_group(&self, target: &Process, group: u32) -> Result {
        if target.pid != self.pid {
            ensure(self.children.borrow().contains_key(&target.pid), ESRCH)?;
            ensure(target.session_id() == self.session_id(), EPERM)?;
            ensure(!target.has_execed.get(), EACCES)?;
        }
        ensure(target.session_id() != target.pid, EPERM)?;
        let exists =
            || table::members(group).any(|member| member.session_id() == self.session_id());
        ensure(group == target.pid || exists(), EPERM)?;
        table::regroup(target, group);
        Ok(())
    }

    /// Stops the process for `signal`. The terminal's signals do not stop an orphaned group.
    pub fn stop(&self, signal: u32) {
        if self.state.get() == State::Running
            && (signal == SIGSTOP || !is_orphaned(self.group.get()))
        {
            self.set_state(State::Stopped);
            self.threads().iter().for_each(|thread| thread.task.recall());
            self.tell_parent(Report::Stopped(signal));
        }
    }

    pub fn resume(&self) {
        if self.state.get() == State::Stopped {
            self.set_state(State::Running);
            self.queue.notify(Events::empty());
            self.tell_parent(Report::Continued);
        }
    }

    pub(super) fn set_state(&self, state: State) {
        let was_stopped = self.state.replace(state) == State::Stopped;
        STOPPED.update(|count| {
            count + usize::from(state == State::Stopped) - usize::from(was_stopped)
        });
    }

    /// Whether, as the parent of `child`, this process does job control for its group.
    fn controls(&self, child: &Process) -> bool {
        self.group.get() != child.group.get() && self.session_id() == child.session_id()
    }
}
