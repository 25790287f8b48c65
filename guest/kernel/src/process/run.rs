//! The loop of a thread: run the program, see to whatever stopped it, and again.

use core::future::poll_fn;

use frame::clock::monotonic;
use frame::cpu::{Stop, UserContext};
use frame::cpus;

use super::{Count, Process, State, Thread};
use crate::arch::{SyscallContext, rewrite};
use crate::mm::{Fault, Intent, Memory, oom};
use crate::prelude::*;
use crate::sched;
use crate::signal::Interruption;

/// How long a program may run whatever alarms are due, in nanoseconds. Without this, enough timers
/// would leave it no time at all.
const LEAST_RUN: u64 = 100_000;

frame::global! {
    static CURRENT: RefCell<Option<Rc<Thread>>> = RefCell::new(None);
}

/// The thread on whose behalf the kernel is working, if any.
pub fn current() -> Option<Rc<Thread>> {
    CURRENT.borrow().clone().filter(|_| !sched::is_serving())
}

/// Does `work`, in which other CPUs may have the kernel, and goes on for the same thread.
pub fn keep_current<T>(work: impl FnOnce() -> T) -> T {
    let current = CURRENT.take();
    let outcome = work();
    CURRENT.replace(current);
    outcome
}

impl Thread {
    /// Lets the thread run, with `serve` to answer its system calls.
    pub fn start(
        self: Rc<Self>,
        serve: impl AsyncFn(&Rc<Thread>) -> Option<Interruption> + 'static,
    ) {
        let mut running = Box::pin(self.clone().run(serve));
        self.task.clone().start(poll_fn(move |context| {
            CURRENT.replace(Some(self.clone()));
            let progress = running.as_mut().poll(context);
            CURRENT.replace(None);
            progress
        }));
    }

    async fn run(self: Rc<Self>, serve: impl AsyncFn(&Rc<Thread>) -> Option<Interruption>) {
        while !self.is_dying() {
            if sched::checkpoint() {
                self.count(Count::Preemptions, 1);
                sched::yield_now().await;
            }
            while frame::memory::is_low() && !self.is_dying() {
                self.restore_reserve().await;
            }
            self.wait_while_stopped().await;
            let stop = if self.is_traced() {
                Box::pin(self.run_traced()).await
            } else if self.run_handlers(None) || self.is_dying() {
                continue;
            } else {
                rewrite::review(&self, self.run_program())
            };
            match stop {
                Stop::Syscall | Stop::Jumped if self.withdraws_call() => {}
                Stop::Syscall | Stop::Jumped => {
                    let number = self.context.borrow().syscall_number();
                    let interrupted = serve(&self).await;
                    if self.is_traced() {
                        Box::pin(self.leave_traced_call(number, interrupted)).await;
                    } else {
                        self.run_handlers(interrupted);
                    }
                }
                Stop::PageFault { address, write, execute } => {
                    let intent = Intent::of_fault(write, execute);
                    self.process.tracer.borrow().iter().for_each(|tracer| tracer.note_fault());
                    let outcome = self.memory().resolve(address, intent);
                    match outcome {
                        Ok(()) => {}
                        Err(Fault::Handled) => {
                            _ = Box::pin(self.await_fault_handler(address, intent)).await
                        }
                        Err(fault) => self.raise_fault(fault, address, intent),
                    }
                }
                Stop::Exception(exception) => self.raise_exception(exception),
                Stop::Interrupted => {}
            }
        }
        while self.process.core_awaits_registers() {
            sched::yield_to_all().await;
        }
        self.dump_core();
        if self.is_traced() {
            Box::pin(self.report_exit()).await;
        }
        self.finish();
    }

    /// Has a process killed, unless one is ending already: what it frees may be enough.
    async fn restore_reserve(&self) {
        let is_ending = |process: &Rc<Process>| {
            // A tracer can hold a thread at its end for any time.
            matches!(process.state.get(), State::Exiting(_))
                && process.pick_thread(|it| it.task.is_runnable()).is_some()
        };
        if super::all().iter().any(is_ending) {
            sched::yield_to_all().await;
        } else {
            oom::guard_reserve(&self.process);
        }
    }

    #[inline(always)]
    pub(super) fn run_program(&self) -> Stop {
        if cpus::count() > 1 {
            sched::spread();
        }
        let soonest = || crate::time::after(LEAST_RUN);
        frame::host::prepare_to_run(sched::deadline().map(|deadline| deadline.max(soonest())));
        let memory = self.memory.borrow();
        self.peak_pages.update(|peak| peak.max(memory.space.borrow().resident()));
        let start = monotonic();
        let stop = match cpus::are_several() {
            true => self.run_beside_others(&memory, start),
            false => self.context.borrow_mut().run(&mut memory.space.borrow_mut()),
        };
        self.user_time.update(|time| time + (monotonic() - start));
        stop
    }

    #[inline(never)]
    fn run_beside_others(&self, memory: &Memory, start: u64) -> Stop {
        let run = || UserContext::run_beside_others(&self.context, &memory.space);
        self.away_since.set(Some(start));
        let stop = keep_current(|| sched::set_aside(run));
        self.away_since.set(None);
        // What it did as it was being killed must have no effect.
        if self.is_dying() { Stop::Interrupted } else { stop }
    }

    /// Takes back the call that it has stopped at, if another CPU has killed or stopped it meanwhile.
    /// Says whether it did. Even an interrupt can [become a call](rewrite::review).
    #[inline]
    fn withdraws_call(&self) -> bool {
        let is_stopped = || self.process.state.get() == State::Stopped && !self.is_traced();
        let is_too_late = cpus::are_several() && (self.is_dying() || is_stopped());
        if is_too_late {
            let mut context = self.context.borrow_mut();
            let number = context.syscall_number();
            context.restart_syscall(number);
        }
        is_too_late
    }
}
