//! Starting again a system call that a traced thread has left in order to stop.
//!
//! As in Linux, the result's register says meanwhile what is to become of the call. Tracers read that,
//! and debuggers save and restore it around the functions that they call.

use super::NO_CALL;
use crate::arch::SyscallContext;
use crate::prelude::*;
use crate::process::Thread;
use crate::signal::{Action, Interruption};

/// The call starts again unless a handler runs.
const ERESTART_UNLESS_HANDLED: Errno = Errno(514);
/// The same, but as `restart_syscall`, since its time must not start anew.
const ERESTART_WITH_DEADLINE: Errno = Errno(516);

/// What `restart_syscall` is to go on with. The arguments are still in their registers.
#[derive(Clone, Copy)]
pub struct Restart {
    pub number: u32,
    /// On the monotonic clock.
    pub deadline: u64,
}

impl Thread {
    /// Replaces an `EINTR`, which takes for granted that a handler is about to run.
    pub(super) fn show_interruption(
        &self,
        number: u64,
        interruption: Option<Interruption>,
        deadline: Option<u64>,
    ) {
        let mut context = self.context.borrow_mut();
        if context.return_value() != EINTR.to_register() {
            return;
        }
        let (number, [first, second, ..]) = (number as u32, context.syscall_arguments());
        #[allow(non_upper_case_globals, reason = "Linux names them")]
        let counts_from_start = match number {
            _ if interruption.is_some_and(|call| call.restarts_always) => {
                return context.set_return_value(ERESTART_ALWAYS.to_register());
            }
            _ if interruption.is_some() => {
                return context.set_return_value(ERESTART_IF_ASKED.to_register());
            }
            __NR_restart_syscall if deadline.is_some() => true,
            __NR_nanosleep | __NR_poll => true,
            __NR_clock_nanosleep => {
                let is_cpu_time = (first as i32) < 0 || first as u32 == CLOCK_PROCESS_CPUTIME_ID;
                second as u32 & TIMER_ABSTIME == 0 && !is_cpu_time
            }
            __NR_futex => second as i32 & FUTEX_CMD_MASK == FUTEX_WAIT as i32,
            __NR_pause | __NR_rt_sigsuspend | __NR_select | __NR_pselect6 | __NR_ppoll
            | __NR_msgsnd | __NR_msgrcv | __NR_futex_waitv => false,
            _ => return,
        };
        let Some(deadline) = deadline.filter(|_| counts_from_start) else {
            return context.set_return_value(ERESTART_UNLESS_HANDLED.to_register());
        };
        if number != __NR_restart_syscall {
            self.tracing.restart.set(Some(Restart { number, deadline }));
        }
        context.set_return_value(ERESTART_WITH_DEADLINE.to_register());
    }

    /// Has the call start again or fail, as befits the `handler` that is about to run, if any.
    pub(super) fn settle_interruption(&self, handler: Option<&Action>) {
        let (number, mut context) = (self.tracing.call.replace(NO_CALL), self.context.borrow_mut());
        let errno = u16::try_from(context.return_value().wrapping_neg()).map(Errno);
        let Some(errno) = errno.ok().filter(|_| number as i64 >= 0) else { return };
        match (errno, handler) {
            (ERESTART_WITH_DEADLINE, None) => context.restart_syscall(__NR_restart_syscall.into()),
            (ERESTART_ALWAYS, _) | (ERESTART_IF_ASKED | ERESTART_UNLESS_HANDLED, None) => {
                context.restart_syscall(number);
            }
            (ERESTART_IF_ASKED, Some(action)) if action.has(SA_RESTART) => {
                context.restart_syscall(number);
            }
            (ERESTART_IF_ASKED | ERESTART_UNLESS_HANDLED | ERESTART_WITH_DEADLINE, Some(_)) => {
                context.set_return_value(EINTR.to_register());
            }
            _ => {}
        }
    }
}
