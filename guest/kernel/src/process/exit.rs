//! The end of threads and processes.

use abi::message::Status;

use super::{Process, State, Thread, futex, session, table};
use crate::prelude::*;
use crate::signal::Info;

impl Process {
    /// Tells every thread to end. The first status given is the one that the parent sees.
    pub fn exit(&self, status: Status) {
        if !self.is_exiting() {
            self.set_state(State::Exiting(status));
        } else if status != Status::Signal(SIGKILL as u8) {
            return;
        }
        self.threads().iter().for_each(|thread| thread.kill());
    }

    /// Ends a child that its parent was never told about, leaving no zombie.
    pub(super) fn abandon(self: &Rc<Self>) {
        self.parent().inspect(|parent| parent.disown(self));
        table::init().adopt(self);
        self.exit(Status::Signal(SIGKILL as u8));
    }

    /// Frees everything but the status, once the last thread has gone.
    fn become_zombie(self: &Rc<Self>, status: Status) {
        self.descriptors.take();
        self.executable.take();
        self.leave_namespaces();
        self.tracer.take().into_iter().for_each(|tracer| tracer.note_end(self, status));
        self.timers.stop_all();
        self.real_time_watch.take();
        self.release_tracees();
        self.set_state(State::Zombie(status));
        self.queue.wake();
        self.end_namespace();

        let children = self.children.take();
        self.reporting.take();
        let ancestors = core::iter::successors(self.parent(), |process| process.parent());
        let reaper = ancestors
            .take_while(|it| it.pid_namespace == self.pid_namespace)
            .find(|it| it.is_subreaper.get() && !it.is_exiting())
            .unwrap_or_else(|| self.pid_namespace.reaper());
        for child in children.values() {
            reaper.adopt(child);
            child.exit_signal.set(SIGCHLD);
            if let Some(status) = child.status() {
                child.tell_parent_of_end(status);
            } else if child.parent_death_signal.get() != 0 {
                child.signal(Info::from_process(
                    child.parent_death_signal.get(),
                    SI_USER as i32,
                    self,
                ));
            }
        }
        session::hang_up_orphans(self, children.values());
        self.tell_parent_of_end(status);
    }
}

impl Thread {
    /// Ends this thread alone. If it is the last, `code` is the process's exit code.
    pub fn exit(&self, code: u8) {
        self.is_dying.set(true);
        self.trace_exit_code(code);
        if self.process.pick_thread(|thread| !thread.is_dying()).is_none() {
            self.process.exit(Status::Code(code));
        }
    }

    pub(super) fn kill(&self) {
        self.is_dying.set(true);
        self.tracee().inspect(|tracee| tracee.end_stop());
        self.task.wake();
        self.task.recall();
    }

    /// The last thing that a thread does.
    pub(super) fn finish(self: &Rc<Self>) {
        self.release_memory();
        if table::find_thread(self.tid()).is_none_or(|registered| !Rc::ptr_eq(&registered, self)) {
            // Another thread has execed, and has seen to the rest.
            return;
        }
        self.unregister();
        self.report_end();
        self.process.offer_pending_signals();
        if let State::Exiting(status) = self.process.state.get()
            && self.process.pick_thread(|_| true).is_none()
        {
            self.process.become_zombie(status);
        }
    }

    /// Tells those who share the thread's memory that it has left.
    pub(super) fn release_memory(&self) {
        futex::release_robust_list(self, self.robust_list.take());
        let word = self.clear_on_exit.take();
        // A forked child is given a word too, but nobody else could see it cleared.
        let is_shared = Rc::strong_count(&self.memory.borrow()) > 1;
        if word != 0 && is_shared && self.write(word, &0u32).is_ok() {
            let _ = futex::wake(self, word, 1, u32::MAX);
        }
    }

    pub(super) fn unregister(&self) {
        self.process.spent.update(|spent| spent + self.usage());
        self.remove_from_tables();
    }

    pub(super) fn remove_from_tables(&self) {
        self.process.threads.borrow_mut().remove(&self.tid());
        table::THREADS.borrow_mut().remove(&self.tid());
    }
}
