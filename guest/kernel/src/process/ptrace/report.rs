//! What traced threads report to their tracer, and how it collects that.

use abi::message::Status;

use super::{Phase, Tracee};
use crate::prelude::*;
use crate::process::wait::{Collected, Report, Selector};
use crate::process::{Process, Thread};
use crate::sched::Events;
use crate::signal::Info;

impl Process {
    /// Takes a tracee's report. Fails as [`collect`](Self::collect) does.
    pub(in crate::process) fn collect_traced(
        &self,
        selector: Selector,
        options: u32,
    ) -> Result<Collected> {
        let tracees = self.tracing.tracees.borrow();
        let mut selected = tracees.iter().filter(|tracee| match selector {
            Selector::Any => true,
            Selector::Process(id) => tracee.tid.get() == id,
            Selector::Group(group) => tracee.process.group.get() == group,
        });
        let end = |tracee: &Rc<Tracee>| match tracee.phase.get() {
            Phase::Ended(_) if options & WEXITED == 0 => None,
            Phase::Ended(report) if !tracee.is_leader() => Some((tracee.clone(), report)),
            Phase::Ended(_) => {
                let status = tracee.process.status()?;
                let of_process = tracees.iter().filter(|it| it.process.pid == tracee.process.pid);
                (of_process.count() == 1)
                    .then(|| (tracee.clone(), tracee.process.report_of(status)))
            }
            _ => None,
        };
        let stop = |tracee: &Rc<Tracee>| match tracee.phase.get() {
            Phase::Stopped(report) => Some((tracee.clone(), report?)),
            _ => None,
        };
        // Ends go first, so that a tracer hears of the threads that an `exec` ended before the `exec`.
        let found = selected.clone().find_map(end).or_else(|| selected.clone().find_map(stop));
        let (tracee, report) = found.ok_or_else(|| selected.next().map_or(ECHILD, |_| EAGAIN))?;
        drop(tracees);
        if options & WNOWAIT == 0 {
            self.finish_collecting(&tracee, report);
        }
        Ok(Collected { process: tracee.process.clone(), id: tracee.tid.get(), report })
    }

    fn finish_collecting(&self, tracee: &Tracee, report: Report) {
        if !report.is_end() {
            return tracee.phase.set(Phase::Stopped(None));
        }
        tracee.unlist();
        if tracee.is_leader() && tracee.process.parent().is_some_and(|it| it.pid == self.pid) {
            self.reap(&tracee.process);
        } else {
            tracee.hand_back_to_parent();
        }
    }

    /// Whether the parent is not to be told of `report`: it traces the process itself, or a tracer
    /// must hear first, and is told here.
    pub(in crate::process) fn withholds(&self, report: Report, parent: &Process) -> bool {
        match report {
            Report::Stopped(_) => {
                let leader = self.pick_thread(|it| it.tid() == self.pid).and_then(|it| it.tracee());
                leader.and_then(|it| it.tracer()).is_some_and(|tracer| tracer.pid == parent.pid)
            }
            _ if report.is_end() => {
                let leader = self.tracing.ended_leader.borrow().upgrade();
                leader.inspect(|leader| leader.tell(report)).is_some()
            }
            _ => false,
        }
    }
}

impl Thread {
    /// Leaves the thread's end for its tracer to collect.
    pub(in crate::process) fn report_end(&self) {
        let Some(tracee) = self.tracing.tracee.take() else { return };
        let report = self.last_report(&tracee);
        tracee.phase.set(Phase::Ended(report));
        if !tracee.is_attended() {
            tracee.unlist();
        } else if tracee.is_leader() {
            self.process.tracing.ended_leader.replace(Rc::downgrade(&tracee));
        } else {
            tracee.tell(report);
        }
    }
}

impl Process {
    /// Called when a thread's `exec` has ended the `others`. It takes over the main thread's id, so
    /// that one goes without a report.
    pub(in crate::process) fn report_superseded(&self, others: &[Rc<Thread>]) {
        self.tracing.ended_leader.take().upgrade().inspect(|leader| leader.unlist());
        for tracee in others.iter().filter_map(|other| other.tracing.tracee.take()) {
            let report = Report::Ended(Status::Code(0));
            tracee.phase.set(Phase::Ended(report));
            if tracee.is_leader() { tracee.unlist() } else { tracee.tell(report) }
        }
    }
}

impl Tracee {
    fn is_leader(&self) -> bool {
        self.tid.get() == self.process.pid
    }

    /// Sends the tracer a `SIGCHLD` about `report`, unless it wants none, and wakes its `wait`.
    pub(super) fn tell(&self, report: Report) {
        let Some(tracer) = self.tracer() else { return };
        let action = tracer.signals.action(SIGCHLD);
        if !action.is_ignore() && (report.is_end() || !action.has(SA_NOCLDSTOP)) {
            tracer.signal(Info::from_child(SIGCHLD, &self.process, report).with_id(self.tid.get()));
        }
        tracer.queue.notify(Events::empty());
    }

    /// The tracer has done with a thread that has ended.
    pub(super) fn hand_back_to_parent(&self) {
        if self.is_leader() {
            self.process.tracing.ended_leader.take();
            self.process.status().inspect(|&status| self.process.tell_parent_of_end(status));
        }
    }
}
