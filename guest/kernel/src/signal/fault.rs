//! The signals that a program's own instructions raise.

use frame::cpu::Exception;

use super::Info;
use crate::arch::Trap;
use crate::mm::{Fault, Intent};
use crate::prelude::*;
use crate::process::Thread;

impl Thread {
    /// Raises the signal for an access that cannot be satisfied.
    pub fn raise_fault(&self, fault: Fault, address: usize, intent: Intent) {
        let (signal, code) = match fault {
            Fault::Unmapped => (SIGSEGV, SEGV_MAPERR),
            Fault::Forbidden => (SIGSEGV, SEGV_ACCERR),
            Fault::Poisoned => (SIGBUS, BUS_MCEERR_AR),
            Fault::BeyondFile | Fault::Handled | Fault::OutOfMemory => (SIGBUS, BUS_ADRERR),
        };
        self.memory().expect_faults();
        self.signals.trap.set(Trap::of_page_fault(fault, address, intent));
        self.force(Info::from_fault(signal, code, address));
    }

    /// Raises the signal for an instruction that the CPU refused.
    pub fn raise_exception(&self, exception: Exception) {
        let (trap, info) = Trap::of_exception(exception, &mut self.context.borrow_mut());
        self.signals.trap.set(trap);
        self.force(info);
    }
}
