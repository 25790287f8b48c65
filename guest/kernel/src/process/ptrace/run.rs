//! What a traced thread's loop does besides, or in place of, any other's.

use abi::message::Status;
use frame::cpu::{Exception, Stop};
use linux_raw_sys::ptrace::*;

use super::{NO_CALL, Resumption, Tracee};
use crate::arch::{SyscallContext, rewrite};
use crate::prelude::*;
use crate::process::{Report, State, Thread};
use crate::signal::{Info, Interruption};

impl Thread {
    /// Takes the signals that are due, and runs the program once. A system call that comes of that is
    /// returned only when the tracer has let it pass.
    pub(in crate::process) async fn run_traced(&self) -> Stop {
        if self.has_stop_due() {
            self.receive_traced().await;
            return Stop::Interrupted;
        }
        let Some(tracee) = self.tracee().filter(|_| !self.is_dying()) else {
            return Stop::Interrupted;
        };
        let Resumption { stops_at_calls, skips_calls, steps } = tracee.resumption.get();
        let mut registers = tracee.debug_registers.get();
        let stop = registers.watch(self, &tracee.pin, steps, &|| self.run_program());
        let stop = rewrite::review(self, stop);
        tracee.debug_registers.set(registers);
        if stop == Stop::Exception(Exception::Debug) {
            self.raise_debug_trap(registers);
            return Stop::Interrupted;
        }
        let is_call = matches!(stop, Stop::Syscall | Stop::Jumped) && !self.is_dying();
        if !is_call || !(stops_at_calls || skips_calls) {
            return stop;
        }
        self.stop_at_entry(&tracee).await;
        match self.tracing.call.replace(NO_CALL) {
            _ if skips_calls || self.is_dying() => {}
            NO_CALL => self.leave_traced_call(NO_CALL, None).await,
            number => {
                self.context.borrow_mut().set_syscall_number(number);
                return stop;
            }
        }
        Stop::Interrupted
    }

    /// Sees to the end of the system call `number`, whose result is in its register.
    pub(in crate::process) async fn leave_traced_call(
        &self,
        number: u64,
        interruption: Option<Interruption>,
    ) {
        // A return from a handler can bring any value, and none must look like a wish to restart.
        self.tracing.call.set(if number == __NR_rt_sigreturn.into() { NO_CALL } else { number });
        let Some(tracee) = self.tracee().filter(|_| !self.is_dying()) else { return };
        self.show_interruption(number, interruption, tracee.deadline.take());
        if let Some(old_id) = tracee.execed_as.take() {
            if tracee.wants(PTRACE_EVENT_EXEC) {
                let shown = tracee.tracer().map_or(0, |tracer| tracer.pid_shown(old_id));
                self.notify_tracer(SIGTRAP | PTRACE_EVENT_EXEC << 8, shown.into()).await;
            } else if !tracee.is_seized && tracee.is_attended() {
                self.signal(Info::from_process(SIGTRAP, SI_USER as i32, &self.process));
            }
        }
        match self.resumption() {
            _ if self.is_dying() => {}
            Resumption { skips_calls: true, .. } => {}
            Resumption { steps: true, .. } => {
                let here = self.context.borrow().instruction_pointer();
                self.force(Info::from_fault(SIGTRAP, TRAP_BRKPT, here));
            }
            Resumption { stops_at_calls: true, .. } => {
                self.notify_tracer(tracee.call_code(), PTRACE_EVENTMSG_SYSCALL_EXIT.into()).await;
            }
            _ => {}
        }
        self.receive_traced().await;
    }

    /// As [`run_handlers`](Self::run_handlers), with a stop for each signal.
    async fn receive_traced(&self) {
        while !self.is_dying() {
            if self.take_trap().await {
                continue;
            }
            let Some(info) = self.take_signal(!self.signals.mask()) else { break };
            let Some(info) = self.submit_signal(info).await else { continue };
            let action = self.process.signals.action(info.signal);
            if !action.is_handler() {
                self.process.take_default_action(info, self);
                continue;
            }
            self.settle_interruption(Some(&action));
            self.start_handler(&info, &action);
            if self.resumption().steps && !self.is_dying() {
                self.notify_tracer(SIGTRAP, 0).await;
            }
        }
        self.settle_interruption(None);
        self.restore_signal_mask();
    }

    /// Stops for the last time, with the registers and the memory still there.
    pub(in crate::process) async fn report_exit(&self) {
        let Some(tracee) = self.tracee().filter(|it| it.wants(PTRACE_EVENT_EXIT)) else { return };
        let report = self.last_report(&tracee);
        if report.code_and_value() != (CLD_KILLED, SIGKILL) {
            self.notify_tracer(SIGTRAP | PTRACE_EVENT_EXIT << 8, report.to_word().into()).await;
        }
    }

    pub(super) fn last_report(&self, tracee: &Tracee) -> Report {
        match self.process.state.get() {
            State::Exiting(status) | State::Zombie(status) => self.process.report_of(status),
            _ => Report::Ended(Status::Code(tracee.exit_code.get())),
        }
    }

    /// The thread has called `exit` with `code`.
    pub(in crate::process) fn trace_exit_code(&self, code: u8) {
        self.tracee().inspect(|tracee| tracee.exit_code.set(code));
    }

    /// The thread gives up a wait that would have ended at `deadline`.
    #[cold]
    pub(in crate::process) fn trace_deadline(&self, deadline: Option<u64>) {
        self.tracee().inspect(|tracee| tracee.deadline.set(deadline));
    }

    fn resumption(&self) -> Resumption {
        self.tracee().map(|tracee| tracee.resumption.get()).unwrap_or_default()
    }
}
