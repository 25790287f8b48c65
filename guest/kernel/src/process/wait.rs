//! What children report to their parents, and how parents collect it.

use abi::message::Status;

use super::core_dump::Core;
use super::{Process, table};
use crate::prelude::*;
use crate::sched::Events;
use crate::signal::Info;

/// A change in a child.
#[derive(Clone, Copy)]
pub enum Report {
    Ended(Status),
    /// This signal ended it, and it left a core.
    Dumped(u32),
    Stopped(u32),
    /// It has stopped for its tracer: a signal, and above that any event.
    Trapped(u32),
    Continued,
}

impl Report {
    /// The `CLD_` code, and the exit code or signal that goes with it.
    pub fn code_and_value(self) -> (u32, u32) {
        match self {
            Self::Ended(Status::Code(code)) => (CLD_EXITED, code.into()),
            Self::Ended(Status::Signal(signal)) => (CLD_KILLED, signal.into()),
            Self::Ended(Status::OutOfMemory) => (CLD_KILLED, SIGKILL),
            Self::Dumped(signal) => (CLD_DUMPED, signal),
            Self::Trapped(code) => (CLD_TRAPPED, code),
            Self::Stopped(signal) => (CLD_STOPPED, signal),
            Self::Continued => (CLD_CONTINUED, SIGCONT),
        }
    }

    /// The status word of `wait4`.
    pub fn to_word(self) -> u32 {
        match self.code_and_value() {
            (CLD_EXITED, code) => code << 8,
            (CLD_KILLED, signal) => signal,
            (CLD_DUMPED, signal) => signal | 0x80,
            (CLD_STOPPED | CLD_TRAPPED, code) => code << 8 | 0x7f,
            _ => 0xffff,
        }
    }

    pub fn is_end(self) -> bool {
        self.option() == WEXITED
    }

    /// The option of `waitid` that asks for this kind of report.
    fn option(self) -> u32 {
        match self {
            Self::Ended(_) | Self::Dumped(_) => WEXITED,
            Self::Stopped(_) | Self::Trapped(_) => WSTOPPED,
            Self::Continued => WCONTINUED,
        }
    }
}

/// Which children a parent waits for.
#[derive(Clone, Copy)]
pub enum Selector {
    Any,
    Process(u32),
    Group(u32),
}

/// A report, and whose it is.
pub struct Collected {
    pub process: Rc<Process>,
    /// The process's, or that of a traced thread of it.
    pub id: u32,
    pub report: Report,
}

impl Process {
    /// Takes a tracee's or a child's report, as `waitid` does with these options. Fails with `EAGAIN`
    /// if there is none yet, and with `ECHILD` if there never will be.
    pub fn collect(&self, selector: Selector, options: u32) -> Result<Collected> {
        self.collect_traced(selector, options).or_else(|traced| {
            let of_child = self.collect_child(selector, options);
            of_child.map_err(|errno| if errno == ECHILD { traced } else { errno })
        })
    }

    fn collect_child(&self, selector: Selector, options: u32) -> Result<Collected> {
        let is_selected = |child: &Process| {
            let is_clone = child.exit_signal.get() != SIGCHLD;
            (options & __WALL != 0 || is_clone == (options & __WCLONE != 0))
                && !matches!(selector, Selector::Group(group) if child.group.get() != group)
        };
        let pids = if let Selector::Process(pid) = selector { pid..=pid } else { 0..=u32::MAX };
        let children = self.children.borrow();
        let found = self.reporting.borrow().range(pids.clone()).find_map(|pid| {
            let child = children.get(pid).filter(|child| is_selected(child))?;
            Some((
                child.clone(),
                child.report.get().filter(|report| options & report.option() != 0)?,
            ))
        });
        let Some((child, report)) = found else {
            return Err(if children.range(pids).any(|(_, child)| is_selected(child)) {
                EAGAIN
            } else {
                ECHILD
            });
        };
        drop(children);
        if options & WNOWAIT == 0 {
            child.report.set(None);
            self.reporting.borrow_mut().remove(&child.pid);
            if report.is_end() {
                self.reap(&child);
            }
        }
        Ok(Collected { id: child.pid, process: child, report })
    }

    /// The report of the process's end with `status`.
    pub fn report_of(&self, status: Status) -> Report {
        match (status, &*self.core.borrow()) {
            (Status::Signal(signal), Core::Written) => Report::Dumped(signal.into()),
            _ => Report::Ended(status),
        }
    }

    pub(super) fn tell_parent_of_end(&self, status: Status) {
        self.tell_parent(self.report_of(status));
    }

    pub(crate) fn tell_parent(&self, report: Report) {
        let Some(parent) = self.parent().filter(|it| !self.withholds(report, it)) else { return };
        let action = parent.signals.action(SIGCHLD);
        let has_ended = report.is_end();
        let signal = if has_ended { self.exit_signal.get() } else { SIGCHLD };
        if signal != 0
            && (has_ended || !action.has(SA_NOCLDSTOP))
            && !(signal == SIGCHLD && action.is_ignore())
        {
            parent.signal(Info::from_child(signal, self, report));
        }
        let wants_no_zombies =
            signal == SIGCHLD && (action.is_ignore() || action.has(SA_NOCLDWAIT));
        if has_ended && (wants_no_zombies || parent.pid == 1) {
            parent.disown(self);
            table::init().reap(self);
        } else {
            self.report.set(Some(report));
            parent.reporting.borrow_mut().insert(self.pid);
        }
        parent.queue.notify(Events::empty());
    }

    pub(super) fn disown(&self, child: &Process) {
        self.reporting.borrow_mut().remove(&child.pid);
        self.children.borrow_mut().remove(&child.pid);
    }

    /// Removes what is left of a process, and takes over its usage.
    pub(super) fn reap(&self, child: &Process) {
        self.spent_by_children.update(|spent| spent + child.usage_with_children());
        self.disown(child);
        table::remove(child);
    }
}
