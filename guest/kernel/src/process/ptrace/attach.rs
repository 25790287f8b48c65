//! How a thread comes to be traced: it asks, it is chosen, or its maker is traced.

use linux_raw_sys::ptrace::*;

use super::{Phase, Tracee};
use crate::prelude::*;
use crate::process::{Process, State, Thread};
use crate::signal::Info;

impl Process {
    /// Whether this process may trace `target`, or look at its memory and files.
    pub fn may_inspect(&self, target: &Process) -> bool {
        let (ours, theirs) = (self.credentials(), target.credentials());
        let is_open = target.is_dumpable.get() || ours.can_in(&theirs.namespace, CAP_SYS_PTRACE);
        self.pid == target.pid || is_open && ours.may_inspect(&theirs)
    }

    /// Calls `change`. If that makes the process another user's or group's, they are kept out of it,
    /// since it still holds what it has read and opened. After `vfork` it even has its parent's memory.
    pub fn hide_if_ids_change(&self, change: impl FnOnce() -> Result) -> Result {
        let before = self.acting_ids();
        let outcome = change();
        self.is_dumpable.update(|is_dumpable| is_dumpable && self.acting_ids() == before);
        outcome
    }

    fn acting_ids(&self) -> [[u32; 2]; 2] {
        let credentials = self.credentials();
        [credentials.user, credentials.group].map(|ids| [ids.effective, ids.for_files])
    }

    /// Starts to trace `thread`, which goes on running. Some options mean that it is seized.
    pub fn trace(self: &Rc<Self>, thread: &Rc<Thread>, seized_with: Option<u32>) -> Result {
        ensure(self.may_inspect(&thread.process) && self.pid != thread.process.pid, EPERM)?;
        ensure(!thread.is_traced() && !thread.is_dying(), EPERM)?;
        let tracee =
            self.bind(thread, seized_with.is_some(), self.credentials().can(CAP_SYS_PTRACE));
        tracee.options.set(seized_with.unwrap_or(0));
        if thread.process.state.get() == State::Stopped {
            tracee.ask_for_trap();
        }
        Ok(())
    }

    fn bind(
        self: &Rc<Self>,
        thread: &Rc<Thread>,
        is_seized: bool,
        is_privileged: bool,
    ) -> Rc<Tracee> {
        let tracee = Rc::new(Tracee {
            tracer: Rc::downgrade(self),
            thread: Rc::downgrade(thread),
            process: thread.process.clone(),
            tid: Cell::new(thread.tid()),
            is_seized,
            is_privileged,
            options: Cell::new(0),
            phase: Cell::new(Phase::Running),
            resumption: Cell::default(),
            signal: Cell::new(0),
            info: Cell::new(None),
            message: Cell::new(0),
            has_trap_due: Cell::new(false),
            execed_as: Cell::new(None),
            exit_code: Cell::new(0),
            deadline: Cell::new(None),
            debug_registers: Cell::default(),
            pin: Default::default(),
        });
        self.tracing.tracees.borrow_mut().push(tracee.clone());
        thread.tracing.tracee.replace(Some(tracee.clone()));
        tracee
    }
}

impl Thread {
    /// Whether a setuid program would hand its powers to a tracer that lacks them.
    pub fn has_unprivileged_tracer(&self) -> bool {
        self.tracee().is_some_and(|tracee| !tracee.is_privileged)
    }

    /// Has the parent trace this thread.
    pub fn ask_to_be_traced(self: &Rc<Self>) -> Result {
        let parent = self.process.parent().filter(|_| !self.is_traced()).ok_or(EPERM)?;
        let (ours, theirs) = (self.process.credentials(), parent.credentials());
        let gives_nothing_away = ours.namespace == theirs.namespace
            && ours.capabilities.permitted & !theirs.capabilities.permitted == 0;
        ensure(gives_nothing_away || theirs.can_in(&ours.namespace, CAP_SYS_PTRACE), EPERM)?;
        parent.bind(self, false, ours.can(CAP_SYS_PTRACE));
        Ok(())
    }

    /// Passes tracing on to `child`, which `clone` has made with `flags` and which has yet to run.
    /// Returns the event that this thread must then [report](Self::report_event).
    pub fn trace_child(&self, child: &Rc<Thread>, flags: u32, exit_signal: u32) -> Option<u32> {
        let tracee = self.tracee()?;
        let event = match exit_signal {
            _ if flags & CLONE_VFORK != 0 => PTRACE_EVENT_VFORK,
            SIGCHLD => PTRACE_EVENT_FORK,
            _ => PTRACE_EVENT_CLONE,
        };
        let event = (flags & CLONE_UNTRACED == 0 && tracee.wants(event)).then_some(event);
        if event.is_some() || flags & CLONE_PTRACE != 0 {
            let heir = tracee.tracer()?.bind(child, tracee.is_seized, tracee.is_privileged);
            heir.options.set(tracee.options.get());
            match heir.is_seized {
                true => heir.ask_for_trap(),
                false => child
                    .signal(Info::from_process(SIGSTOP, SI_USER as i32, &self.process).with_id(0)),
            }
        }
        event
    }
}
