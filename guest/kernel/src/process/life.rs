//! The life of a thread: run the program, see to whatever stopped it, and again.

use core::future::poll_fn;

use frame::clock::monotonic;
use frame::cpu::{Exception, Stop};

use super::Thread;
use crate::mm::{Fault, Intent, oom};
use crate::prelude::*;
use crate::signal::Info;
use crate::{sched, syscall};

frame::global! {
    static CURRENT: RefCell<Option<Rc<Thread>>> = RefCell::new(None);
}

/// The thread on whose behalf the kernel is working, if any.
pub fn current() -> Option<Rc<Thread>> {
    CURRENT.borrow().clone().filter(|_| !sched::is_serving())
}

impl Thread {
    /// Lets the thread run.
    pub fn start(self: Rc<Self>) {
        let mut life = Box::pin(self.clone().live());
        self.task.clone().start(poll_fn(move |context| {
            CURRENT.replace(Some(self.clone()));
            let progress = life.as_mut().poll(context);
            CURRENT.replace(None);
            progress
        }));
    }

    async fn live(self: Rc<Self>) {
        while !self.is_dying() {
            if sched::checkpoint() {
                sched::take_turns().await;
            }
            self.sit_out_stop().await;
            if self.run_handlers(None) || self.is_dying() {
                continue;
            }
            match self.run_program() {
                Stop::Syscall => {
                    let interrupted = syscall::serve(&self).await;
                    self.run_handlers(interrupted);
                }
                Stop::PageFault { address, write, execute } => {
                    self.page_fault(address, write, execute)
                }
                Stop::Exception(exception) => self.exception(exception),
                Stop::Interrupted => {}
            }
            oom::guard_reserve(&self.process);
        }
        self.finish();
    }

    fn run_program(&self) -> Stop {
        frame::host::prepare_to_run(sched::deadline());
        let start = monotonic();
        let stop = self.context.borrow_mut().run(&mut self.memory.borrow().space.borrow_mut());
        self.user_time.update(|time| time + (monotonic() - start));
        stop
    }

    fn page_fault(&self, address: usize, write: bool, execute: bool) {
        let intent = match (write, execute) {
            (true, _) => Intent::Write,
            (_, true) => Intent::Execute,
            _ => Intent::Read,
        };
        let (signal, code) = match self.memory().resolve(address, intent) {
            Ok(()) => return,
            Err(Fault::Unmapped) => (SIGSEGV, SEGV_MAPERR),
            Err(Fault::Forbidden) => (SIGSEGV, SEGV_ACCERR),
            Err(Fault::BeyondFile | Fault::OutOfMemory) => (SIGBUS, BUS_ADRERR),
        };
        self.force(Info::from_fault(signal, code, address));
    }

    fn exception(&self, exception: Exception) {
        let instruction = self.context.borrow().registers().rip as usize;
        self.force(match exception {
            Exception::Divide => Info::from_fault(SIGFPE, FPE_INTDIV, instruction),
            Exception::FloatingPoint => Info::from_fault(SIGFPE, FPE_FLTINV, instruction),
            Exception::InvalidInstruction => Info::from_fault(SIGILL, ILL_ILLOPN, instruction),
            Exception::Debug => Info::from_fault(SIGTRAP, TRAP_TRACE, instruction),
            Exception::Alignment => Info::from_fault(SIGBUS, BUS_ADRALN, 0),
            Exception::Breakpoint => Info::from_kernel(SIGTRAP),
            Exception::Protection => Info::from_kernel(SIGSEGV),
        });
    }
}
