//! `ptrace`: one process stops the threads of another, and looks at them.
//!
//! A traced thread differs from any other in three ways:
//!
//! - It takes its signals one at a time, in its own loop, and [stops](stop) for each. So nothing but
//!   `SIGKILL` is carried out when it is sent.
//! - It leaves a system call in order to stop, and [starts it again](restart) afterwards. A debugger
//!   can then run other code in the thread, and put the registers back.
//! - It [reports](report) its stops and its end to its tracer, whose `wait` collects them.
//!
//! The tracer is a whole process: any of its threads may make requests.

mod attach;
mod report;
mod restart;
mod run;
mod stop;

use linux_raw_sys::ptrace::*;
pub use restart::Restart;

use super::{Process, Report, State, Thread};
use crate::arch::DebugRegisters;
use crate::prelude::*;
use crate::sched::CpuPin;
use crate::signal::Info;

/// The call of a thread that is in none.
pub const NO_CALL: u64 = u64::MAX;

/// How far a thread is to go before it stops again, signals and events aside.
#[derive(Clone, Copy, Default)]
pub struct Resumption {
    pub stops_at_calls: bool,
    /// The tracer carries out the calls, so the kernel must not.
    pub skips_calls: bool,
    pub steps: bool,
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// With what `wait` gives, until it has.
    Stopped(Option<Report>),
    /// Stopped with its process, and out of its tracer's reach until something happens.
    Listening,
    Ended(Report),
}

/// The bond between a thread and its tracer. It outlasts the thread, until its end is collected.
pub struct Tracee {
    tracer: Weak<Process>,
    thread: Weak<Thread>,
    process: Rc<Process>,
    tid: Cell<u32>,
    is_seized: bool,
    /// The tracer could have attached to any process.
    is_privileged: bool,
    /// `PTRACE_O_` bits.
    pub options: Cell<u32>,
    phase: Cell<Phase>,
    resumption: Cell<Resumption>,
    /// The signal that the thread is to go on with, or zero.
    signal: Cell<u32>,
    /// What the present stop is about.
    pub info: Cell<Option<Info>>,
    pub message: Cell<u64>,
    /// It is to stop as soon as it can, for its process's stop or for its tracer.
    has_trap_due: Cell<bool>,
    /// The id that it had before an `exec` that is yet to be reported.
    execed_as: Cell<Option<u32>>,
    /// What it gave to `exit`.
    exit_code: Cell<u8>,
    /// When the wait that it last gave up would have ended.
    deadline: Cell<Option<u64>>,
    pub debug_registers: Cell<DebugRegisters>,
    /// Holds the threads that share its memory, while those registers watch any of it.
    pin: CpuPin,
}

/// What any thread keeps for a tracer.
pub struct ThreadTracing {
    tracee: RefCell<Option<Rc<Tracee>>>,
    /// The number of the system call in which it has stopped. The tracer may change it.
    pub call: Cell<u64>,
    pub restart: Cell<Option<Restart>>,
}

impl Default for ThreadTracing {
    fn default() -> Self {
        Self { tracee: RefCell::default(), call: Cell::new(NO_CALL), restart: Cell::new(None) }
    }
}

/// What any process keeps for tracing, and for being traced.
#[derive(Default)]
pub struct ProcessTracing {
    tracees: RefCell<Vec<Rc<Tracee>>>,
    /// Its main thread, if that has ended while traced. The parent hears of the process's end only
    /// after the tracer has.
    ended_leader: RefCell<Weak<Tracee>>,
    /// The signal that last stopped it.
    stop_signal: Cell<u32>,
}

impl Process {
    /// Lets go of all that the process traces, since it has ended.
    pub(super) fn release_tracees(&self) {
        for tracee in self.tracing.tracees.take() {
            if tracee.has_option(PTRACE_O_EXITKILL) {
                tracee.process.signal(Info::from_kernel(SIGKILL));
            }
            tracee.release();
        }
    }

    /// Has the traced threads stop for `signal` too, if the process has.
    pub fn stop_traced_threads(&self, signal: u32) {
        if self.state.get() == State::Stopped {
            self.tracing.stop_signal.set(signal);
            self.threads().iter().filter_map(|it| it.tracee()).for_each(|it| it.ask_for_trap());
        }
    }

    /// After a `SIGCONT`, a seized thread stops to tell its tracer, and any other no longer needs to.
    pub fn continue_traced_threads(&self) {
        for tracee in self.threads().iter().filter_map(|it| it.tracee()) {
            if tracee.is_seized { tracee.ask_for_trap() } else { tracee.has_trap_due.set(false) }
        }
    }
}

impl Thread {
    #[inline]
    pub fn tracee(&self) -> Option<Rc<Tracee>> {
        self.tracing.tracee.borrow().clone()
    }

    #[inline]
    pub fn is_traced(&self) -> bool {
        self.tracing.tracee.borrow().is_some()
    }

    /// Called as the thread puts a new program in its process, while it still has its old id.
    pub(super) fn trace_exec(&self) {
        if let Some(tracee) = self.tracee() {
            tracee.execed_as.set(Some(tracee.tid.replace(self.process.pid)));
            tracee.debug_registers.take();
        }
    }
}

impl Tracee {
    pub fn tracer(&self) -> Option<Rc<Process>> {
        self.tracer.upgrade()
    }

    /// Whether anyone would resume the thread, or collect its end. Process 1 does neither, and is the
    /// tracer of a job that asks for one, as programs do to find out whether they are being debugged.
    fn is_attended(&self) -> bool {
        self.tracer().is_some_and(|tracer| tracer.pid != 1)
    }

    /// Whether the thread waits for its tracer.
    pub fn is_stopped(&self) -> bool {
        matches!(self.phase.get(), Phase::Stopped(_) | Phase::Listening)
    }

    /// Whether the tracer may look at the thread, change it and resume it.
    pub fn is_at_disposal(&self) -> bool {
        matches!(self.phase.get(), Phase::Stopped(_))
    }

    pub fn resume(&self, resumption: Resumption, signal: u32) {
        self.resumption.set(resumption);
        self.signal.set(signal);
        self.end_stop();
    }

    /// Lets the thread go on with `signal`, untraced.
    pub fn detach(&self, signal: u32) {
        self.signal.set(signal);
        self.unlist();
        self.release();
    }

    /// `PTRACE_INTERRUPT`.
    pub fn interrupt(&self) -> Result {
        ensure(self.is_seized, EIO).map(|()| self.ask_for_trap())
    }

    /// `PTRACE_LISTEN`.
    pub fn listen(&self) -> Result {
        let is_trap = |info: Info| info.code as u32 >> 8 == PTRACE_EVENT_STOP;
        ensure(self.is_seized && self.info.get().is_some_and(is_trap), EIO)?;
        self.phase.set(Phase::Listening);
        if self.has_trap_due.get() {
            self.end_stop();
        }
        Ok(())
    }

    fn has_option(&self, option: u32) -> bool {
        self.options.get() & option != 0
    }

    /// Each event has an option, in the bit of its number.
    pub fn wants(&self, event: u32) -> bool {
        self.has_option(1 << event)
    }

    fn ask_for_trap(&self) {
        self.has_trap_due.set(true);
        if matches!(self.phase.get(), Phase::Listening) {
            self.phase.set(Phase::Running);
        }
        self.thread.upgrade().inspect(|thread| thread.alert());
    }

    pub(super) fn end_stop(&self) {
        if self.is_stopped() {
            self.phase.set(Phase::Running);
            self.thread.upgrade().inspect(|thread| thread.task.wake());
        }
    }

    fn unlist(&self) {
        if let Some(tracer) = self.tracer() {
            tracer.tracing.tracees.borrow_mut().retain(|it| !core::ptr::eq(&**it, self));
        }
    }

    /// Undoes the bond, which the tracer no longer lists.
    fn release(&self) {
        if matches!(self.phase.get(), Phase::Ended(_)) {
            return self.hand_back_to_parent();
        }
        self.end_stop();
        if let Some(thread) = self.thread.upgrade() {
            thread.tracing.tracee.take();
            // Signals have waited that an untraced thread would never have had pending.
            thread.alert();
        }
    }
}
