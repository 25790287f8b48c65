//! Making processes and threads.

use frame::cpu::UserContext;
use linux_raw_sys::ptrace::PTRACE_EVENT_VFORK_DONE;

use super::namespaces::{self, Kind, Membership};
use super::{PidFd, Process, Program, Thread, table};
use crate::arch::SyscallContext;
use crate::prelude::*;
use crate::sched;
use crate::vfs::{Caller, Descriptors};

/// What threads must share.
const THREAD_FLAGS: u32 = CLONE_THREAD | CLONE_SIGHAND | CLONE_FS | CLONE_VM | CLONE_FILES;

/// The arguments of `clone` and `clone3`.
#[derive(Default)]
pub struct CloneRequest {
    pub flags: u32,
    pub exit_signal: u32,
    pub resets_handlers: bool,
    /// The child's stack pointer, or zero for the same as the parent's.
    pub stack: usize,
    pub tls: u64,
    pub parent_tid: usize,
    pub child_tid: usize,
    pub pidfd: usize,
}

impl Process {
    /// Makes a child of process 1 that leads its own session, and its thread, ready to run `program`.
    pub fn for_job(caller: Caller, program: Program) -> Rc<Thread> {
        let process = Process::alone(table::new_id(), caller).register_under(&table::init());
        let thread =
            Thread::new(&process, process.pid, program.memory.clone(), UserContext::new(0, 0));
        thread.exec(program);
        thread
    }

    fn register_under(self, parent: &Rc<Process>) -> Rc<Self> {
        let process = Rc::new(self);
        parent.adopt(&process);
        table::add(&process);
        process
    }

    pub(super) fn adopt(self: &Rc<Self>, child: &Rc<Process>) {
        child.parent.replace(Rc::downgrade(self));
        self.children.borrow_mut().insert(child.pid, child.clone());
    }

    pub(super) fn fork(
        self: &Rc<Self>,
        pid: u32,
        request: &CloneRequest,
        membership: Membership,
    ) -> Rc<Self> {
        let has = |flag| request.flags & flag != 0;
        let descriptors =
            if has(CLONE_FILES) { self.descriptors() } else { self.descriptors().duplicate() };
        let child = Process {
            exit_signal: Cell::new(request.exit_signal),
            group: self.group.clone(),
            session: self.session.clone(),
            descriptors: RefCell::new(descriptors),
            signals: self.signals.inherit(),
            limits: self.limits.clone(),
            executable: self.executable.clone(),
            name: self.name.clone(),
            is_dumpable: self.is_dumpable.clone(),
            core_filter: self.core_filter.clone(),
            personality: self.personality.clone(),
            oom_adjustment: self.oom_adjustment.clone(),
            tracer: self.tracer.clone(),
            directory_sharers: self.directory_sharers.for_child(has(CLONE_FS)),
            handler_sharers: self.handler_sharers.for_child(has(CLONE_SIGHAND)),
            pid_namespace: membership.get(Kind::Pid).clone(),
            namespaces: RefCell::new(membership.namespaces),
            ..Process::alone(pid, membership.caller)
        };
        if request.resets_handlers {
            child.signals.reset_handlers();
        }
        let child = child
            .register_under(self.parent().filter(|_| has(CLONE_PARENT)).as_ref().unwrap_or(self));
        child.enforce_cpu_limit();
        child.enforce_real_time_limit();
        child
    }
}

impl Thread {
    /// Makes a thread or a process, has `start` run it, and returns its id as this thread knows it.
    pub async fn clone_as(&self, request: CloneRequest, start: fn(Rc<Thread>)) -> Result<u32> {
        let has = |flags| request.flags & flags == flags;
        let is_thread = has(THREAD_FLAGS);
        ensure(
            (is_thread || !has(CLONE_THREAD)) && (has(CLONE_VM) || !has(CLONE_SIGHAND)),
            EINVAL,
        )?;
        let mut membership = self.process.membership();
        if request.flags & namespaces::FLAGS != 0 {
            let is_torn = has(CLONE_FS) && request.flags & (CLONE_NEWNS | CLONE_NEWUSER) != 0;
            ensure(!is_thread && !is_torn && !has(CLONE_NEWIPC | CLONE_SYSVSEM), EINVAL)?;
            membership.renew(request.flags)?;
        }
        ensure(
            request.exit_signal <= crate::signal::LAST && !(is_thread && has(CLONE_PIDFD)),
            EINVAL,
        )?;
        let pids = membership.get(Kind::Pid).clone();
        ensure(!is_thread || pids == self.process.pid_namespace, EINVAL)?;
        ensure(!has(CLONE_PARENT) || !self.process.leads_namespace(), EINVAL)?;
        ensure(self.process.may_add_thread(), EAGAIN)?;

        let memory = if has(CLONE_VM) { self.memory() } else { self.memory().fork()? };
        if !has(CLONE_FILES) {
            Descriptors::make_room_for(self.process.descriptors().size() - 1)?;
        }
        let mut context = self.context.borrow_mut().duplicate();
        context.set_return_value(0);
        if request.stack != 0 {
            context.set_stack_pointer(request.stack);
        }
        if has(CLONE_SETTLS) {
            ensure(request.tls < frame::space::USER_END as u64, EPERM)?;
            context.set_tls(request.tls);
        }

        let id = pids.new_pid()?;
        let shown = self.process.pid_shown(id);
        let process = if is_thread {
            self.process.clone()
        } else {
            self.process.fork(id, &request, membership)
        };
        let child = Thread::new(&process, id, memory, context);
        child.signals.inherit(&self.signals, !has(CLONE_VM) || has(CLONE_VFORK));
        child.name.replace(self.name.borrow().clone());
        child.inherit_scheduling(self);
        child.filter.replace(self.filter.borrow().clone());
        if has(CLONE_CHILD_CLEARTID) {
            child.clear_on_exit.set(request.child_tid);
        }
        // Linux ignores a bad address here.
        if has(CLONE_CHILD_SETTID) {
            let _ = child.write(request.child_tid, &pids.pid_shown(id));
        }
        if has(CLONE_PARENT_SETTID) {
            let _ = self.write(request.parent_tid, &shown);
        }
        let event = self.trace_child(&child, request.flags, request.exit_signal);
        start(child);
        if has(CLONE_PIDFD) {
            let handed_over = self
                .install(PidFd::open(&process, 0), O_CLOEXEC)
                .and_then(|fd| self.write(request.pidfd, &fd));
            handed_over.inspect_err(|_| process.abandon())?;
        }
        if let Some(event) = event {
            Box::pin(self.report_event(event, id.into())).await;
        }
        while has(CLONE_VFORK)
            && !(process.has_execed.get() || process.status().is_some() || self.is_dying())
        {
            process.queue.add_waiter();
            sched::park().await;
        }
        if has(CLONE_VFORK) && self.is_traced() {
            Box::pin(self.report_event(PTRACE_EVENT_VFORK_DONE, id.into())).await;
        }
        Ok(shown)
    }
}
