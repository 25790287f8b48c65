//! Receiving signals: a thread's mask, and starting its handlers.

use super::action::Effect;
use super::{Action, AlternateStack, Info, Pending, SignalSet};
use crate::arch::SyscallContext;
use crate::arch::Trap;
use crate::prelude::*;
use crate::process::{self, State, Thread};

/// A system call that a signal cut short, and that may start again.
#[derive(Clone, Copy)]
pub struct Interruption {
    pub number: u64,
    pub restarts_always: bool,
}

/// What one thread keeps about signals.
#[derive(Default)]
pub struct ThreadSignals {
    pub pending: Pending,
    mask: Cell<SignalSet>,
    /// The mask to go back to after a call that swaps it while it waits.
    saved_mask: Cell<Option<SignalSet>>,
    /// Whether the thread should look for signals. One for the process alerts only one thread, the
    /// main one if it can, and programs rely on the others not taking it.
    is_alerted: Cell<bool>,
    pub(super) alternate_stack: Cell<AlternateStack>,
    /// The cause of the last fault.
    pub trap: Cell<Trap>,
}

impl ThreadSignals {
    pub fn mask(&self) -> SignalSet {
        self.mask.get()
    }

    /// The mask, but for one that a system call has swapped in.
    pub fn lasting_mask(&self) -> SignalSet {
        self.saved_mask.get().unwrap_or(self.mask())
    }

    pub fn inherit(&self, parent: &Self, keeps_alternate_stack: bool) {
        self.mask.set(parent.mask());
        if keeps_alternate_stack {
            self.alternate_stack.set(parent.alternate_stack.get());
        }
    }

    pub fn clear_alternate_stack(&self) {
        self.alternate_stack.take();
    }
}

impl Thread {
    pub fn set_signal_mask(&self, mask: SignalSet) {
        let old = self.signals.mask.replace(mask & !SignalSet::UNSTOPPABLE);
        if !(self.pending_signals() & !mask).is_empty() {
            self.signals.is_alerted.set(true);
        }
        if !(self.process.signals.pending.set() & mask & !old).is_empty() {
            self.process.offer_pending_signals();
        }
    }

    /// Uses the mask at `address`, unless that is null, for the rest of this system call.
    pub fn swap_signal_mask(&self, address: usize, size: usize) -> Result {
        if let Some(mask) = self.read_optional(address)? {
            ensure(size == size_of::<SignalSet>(), EINVAL)?;
            self.signals.saved_mask.set(Some(self.signals.mask()));
            self.set_signal_mask(mask);
        }
        Ok(())
    }

    /// Goes back to the mask from before the system call.
    pub fn restore_signal_mask(&self) {
        self.signals.saved_mask.take().inspect(|&mask| self.set_signal_mask(mask));
    }

    /// The signals that wait for this thread or its process.
    pub fn pending_signals(&self) -> SignalSet {
        self.signals.pending.set() | self.process.signals.pending.set()
    }

    /// Takes a pending signal of `wanted`, blocked or not.
    pub fn take_signal(&self, wanted: SignalSet) -> Option<Info> {
        self.signals.pending.take(wanted).or_else(|| self.process.signals.pending.take(wanted))
    }

    /// Whether the thread must give up waiting, to run a handler, to stop for a tracer or to die.
    /// Carries out the signals without a handler that are no longer blocked.
    pub fn is_interrupted(&self) -> bool {
        if !self.signals.is_alerted.get() {
            return self.is_dying();
        } else if self.is_traced() {
            return self.has_stop_due() || self.is_dying();
        } else if self.process.state.get() == State::Running {
            for signal in self.deliverable().iter() {
                if self.process.signals.effect(signal) != Effect::RunHandler {
                    let all = core::iter::from_fn(|| self.take_signal(SignalSet::of(&[signal])));
                    all.last().inspect(|&info| self.process.take_default_action(info, self));
                }
            }
            self.signals.is_alerted.set(!self.deliverable().is_empty());
            return self.signals.is_alerted.get() || self.is_dying();
        }
        self.is_dying()
    }

    /// Sets up the handlers that are due, and settles what becomes of an interrupted system call,
    /// which so far fails with `EINTR`. Returns whether there was any signal to look at.
    pub fn run_handlers(&self, mut interruption: Option<Interruption>) -> bool {
        let was_alerted = self.signals.is_alerted.get();
        while self.is_interrupted() && !self.is_dying() {
            let Some(info) = self.take_signal(!self.signals.mask()) else { break };
            let action = self.process.signals.action(info.signal);
            self.restart(
                interruption.take().filter(|call| call.restarts_always || action.has(SA_RESTART)),
            );
            self.start_handler(&info, &action);
        }
        self.restart(interruption);
        self.restore_signal_mask();
        was_alerted
    }

    /// Has the thread go on in the handler of `action`, with the mask that goes with it.
    pub fn start_handler(&self, info: &Info, action: &Action) {
        if action.has(SA_RESETHAND) {
            self.process.store_action(info.signal, action.without_handler());
        }
        let mask_after = self.signals.saved_mask.take().unwrap_or(self.signals.mask());
        if self.enter_handler(info, action, mask_after).is_ok() {
            let own =
                if action.has(SA_NODEFER) { SignalSet(0) } else { SignalSet::of(&[info.signal]) };
            self.set_signal_mask(self.signals.mask() | action.mask | own);
        } else if info.signal == SIGSEGV {
            self.die_of(Info::from_kernel(SIGSEGV));
        } else {
            self.force(Info::from_kernel(SIGSEGV));
        }
    }

    /// Has the thread look for signals.
    pub fn alert(&self) {
        self.signals.is_alerted.set(true);
        // The running thread looks for signals before it sleeps or returns to its program.
        if process::current().is_none_or(|current| !core::ptr::eq(&*current, self)) {
            self.task.wake();
            self.task.recall();
        }
    }

    /// The signals that wait for the thread, and that it has not blocked.
    pub fn deliverable(&self) -> SignalSet {
        self.pending_signals() & !self.signals.mask()
    }

    fn restart(&self, interruption: Option<Interruption>) {
        if let Some(Interruption { number, .. }) = interruption {
            self.context.borrow_mut().restart_syscall(number);
        }
    }
}
