//! The stops of a traced thread.
//!
//! The tracer can detach during any of them, and another can attach before the thread runs again. So
//! each looks afresh at who traces the thread, and none happens if nobody does.

use linux_raw_sys::ptrace::*;

use super::{NO_CALL, Phase, Tracee};
use crate::arch::SyscallContext;
use crate::prelude::*;
use crate::process::{Count, Report, State, Thread};
use crate::sched;
use crate::signal::Info;

impl Thread {
    /// Whether a traced thread has a reason to stop, or may have.
    pub fn has_stop_due(&self) -> bool {
        self.tracee().is_some_and(|it| it.has_trap_due.get()) || !self.deliverable().is_empty()
    }

    /// Stops for an event in the midst of a system call, if the tracer has asked for its kind.
    pub async fn report_event(&self, event: u32, mut message: u64) {
        // All the others are about a thread, by its id.
        if event != PTRACE_EVENT_EXIT
            && let Some(tracer) = self.tracee().and_then(|it| it.tracer())
        {
            message = tracer.pid_shown(message as u32).into();
        }
        if self.tracee().is_some_and(|tracee| tracee.wants(event)) && !self.is_dying() {
            self.stop_in_call(SIGTRAP | event << 8, message).await;
            self.context.borrow_mut().set_syscall_number(self.tracing.call.replace(NO_CALL));
        }
    }

    /// Stops at a call that a filter has left to the tracer. If that skips it, returns its result.
    pub async fn report_filtered_call(&self, data: u32) -> Option<u64> {
        self.stop_in_call(SIGTRAP | PTRACE_EVENT_SECCOMP << 8, data.into()).await;
        let (number, mut context) = (self.tracing.call.replace(NO_CALL), self.context.borrow_mut());
        if number == NO_CALL || self.is_dying() {
            return Some(context.return_value());
        }
        context.set_syscall_number(number);
        None
    }

    /// Stops at the start of a system call. The tracer may make it another, or none.
    pub(super) async fn stop_at_entry(&self, tracee: &Tracee) {
        self.stop_in_call(tracee.call_code(), PTRACE_EVENTMSG_SYSCALL_ENTRY.into()).await;
    }

    async fn stop_in_call(&self, code: u32, message: u64) {
        self.tracing.call.set(self.context.borrow().syscall_number());
        self.context.borrow_mut().set_return_value(ENOSYS.to_register());
        self.notify_tracer(code, message).await;
    }

    /// Stops for something other than a signal, which `code` names.
    pub(super) async fn notify_tracer(&self, code: u32, message: u64) {
        let Some(tracee) = self.tracee() else { return };
        let info = Info::from_process(code & 0x7f, code as i32, &self.process).with_id(self.tid());
        tracee.message.set(message);
        let signal = self.stop(&tracee, code, Some(info)).await;
        if signal != 0 && code == tracee.call_code() {
            self.signal(Info::from_kernel(signal));
        }
    }

    /// Stops if the process has, or if the tracer has asked. Says whether it did.
    pub(super) async fn take_trap(&self) -> bool {
        let Some(tracee) = self.tracee().filter(|it| it.has_trap_due.take()) else { return false };
        let is_stopped = self.process.state.get() == State::Stopped;
        let signal = if is_stopped { self.process.tracing.stop_signal.get() } else { SIGTRAP };
        if tracee.is_seized {
            self.notify_tracer(signal | PTRACE_EVENT_STOP << 8, 0).await;
        } else if is_stopped {
            self.stop(&tracee, signal, None).await;
        }
        true
    }

    /// Stops before a signal is delivered, and returns the one that the tracer wants instead.
    pub(super) async fn submit_signal(&self, info: Info) -> Option<Info> {
        let Some(tracee) = self.tracee() else { return Some(info) };
        // If the tracer goes without a word, the signal is delivered after all.
        tracee.signal.set(info.signal);
        let signal = self.stop(&tracee, info.signal, Some(info)).await;
        let info = match tracee.info.take().filter(|info| info.signal == signal) {
            _ if signal == 0 || self.is_dying() => return None,
            Some(info) => info,
            None => Info::from_process(signal, SI_USER as i32, &*tracee.tracer()?),
        };
        if self.signals.mask().contains(signal) {
            self.signal(info);
            return None;
        }
        Some(info)
    }

    /// Waits to be resumed, and returns the signal to go on with.
    async fn stop(&self, tracee: &Tracee, code: u32, info: Option<Info>) -> u32 {
        // Any stop answers `PTRACE_INTERRUPT`.
        if self.process.state.get() != State::Stopped {
            tracee.has_trap_due.set(false);
        }
        tracee.info.set(info);
        if !tracee.is_attended() {
            tracee.detach(0);
            return info.map_or(0, |info| info.signal);
        }
        tracee.phase.set(Phase::Stopped(Some(Report::Trapped(code))));
        let is_with_process = info.is_none() || code >> 8 == PTRACE_EVENT_STOP;
        let signal = code & 0x7f;
        tracee.tell(if is_with_process {
            Report::Stopped(signal)
        } else {
            Report::Trapped(signal)
        });
        self.count(Count::Waits, 1);
        while tracee.is_stopped() {
            sched::park().await;
        }
        tracee.signal.take()
    }
}

impl Tracee {
    /// What names a stop at either end of a system call.
    pub(super) fn call_code(&self) -> u32 {
        if self.has_option(PTRACE_O_TRACESYSGOOD) { SIGTRAP | 0x80 } else { SIGTRAP }
    }
}
