//! Sending a signal: acting on it at once, or queueing it and choosing a thread.

use abi::message::Status;

use super::action::Effect;
use super::{Action, Info, LAST, Pending, SignalSet};
use crate::prelude::*;
use crate::process::{Process, State, Thread};
use crate::sched::{Events, WaitQueue};

frame::global! {
    /// Notified when any signal becomes pending. A signalfd can pass from one process to another,
    /// so there is one queue for all.
    pub static ARRIVALS: WaitQueue = WaitQueue::default();
}

/// What the threads of a process share about signals.
pub struct ProcessSignals {
    actions: RefCell<[Action; LAST as usize]>,
    pub pending: Pending,
}

impl Default for ProcessSignals {
    fn default() -> Self {
        Self { actions: RefCell::new([Action::default(); _]), pending: Pending::default() }
    }
}

impl ProcessSignals {
    /// What a forked child starts with.
    pub fn inherit(&self) -> Self {
        Self { actions: self.actions.clone(), pending: Pending::default() }
    }

    pub fn action(&self, signal: u32) -> Action {
        self.actions.borrow()[signal as usize - 1]
    }

    pub fn reset_handlers(&self) {
        self.actions.borrow_mut().iter_mut().for_each(|action| *action = action.after_exec());
    }

    pub(super) fn store(&self, signal: u32, action: Action) {
        self.actions.borrow_mut()[signal as usize - 1] = action;
    }

    pub(super) fn effect(&self, signal: u32) -> Effect {
        self.action(signal).effect(signal)
    }
}

impl Process {
    /// Sends a signal that any thread may take.
    pub fn signal(&self, info: Info) {
        let receiver = self.pick_thread(|thread| thread.accepts(info.signal));
        self.post(info, &self.signals.pending, receiver.as_deref());
    }

    pub fn set_action(&self, signal: u32, mut action: Action) -> Result {
        ensure(!SignalSet::UNSTOPPABLE.contains(signal), EINVAL)?;
        action.mask = action.mask & !SignalSet::UNSTOPPABLE;
        self.signals.store(signal, action);
        if action.effect(signal) == Effect::Nothing {
            self.discard(SignalSet::of(&[signal]));
        }
        Ok(())
    }

    /// Finds threads for the process's signals, after one has blocked them or has gone.
    pub fn offer_pending_signals(&self) {
        if !self.signals.pending.set().is_empty() {
            let receivers = self
                .signals
                .pending
                .set()
                .iter()
                .filter_map(|signal| self.pick_thread(|it| it.accepts(signal)));
            receivers.for_each(|thread| thread.alert());
        }
    }

    /// Carries out a signal that has no handler.
    pub(super) fn take_default_action(&self, signal: u32) {
        match self.signals.effect(signal) {
            Effect::Terminate => self.exit(Status::Signal(signal as u8)),
            Effect::Stop => self.stop(signal),
            Effect::Nothing | Effect::RunHandler => {}
        }
    }

    fn post(&self, info: Info, queue: &Pending, receiver: Option<&Thread>) {
        let signal = info.signal;
        if self.is_exiting() || self.pid == 1 {
            return;
        }
        if signal == SIGCONT {
            self.discard(SignalSet::STOPPING);
            self.resume();
        } else if SignalSet::STOPPING.contains(signal) {
            self.discard(SignalSet::of(&[SIGCONT]));
        }
        let effect = self.signals.effect(signal);
        let must_wait =
            self.state.get() == State::Stopped && effect == Effect::Terminate && signal != SIGKILL;
        if receiver.is_some() && effect != Effect::RunHandler && !must_wait {
            return self.take_default_action(signal);
        }
        queue.add(info);
        receiver.inspect(|thread| thread.alert());
        ARRIVALS.notify(Events::READABLE);
    }

    fn discard(&self, signals: SignalSet) {
        self.signals.pending.discard(signals);
        self.threads().iter().for_each(|thread| thread.signals.pending.discard(signals));
    }
}

impl Thread {
    /// Sends a signal that only this thread may take.
    pub fn signal(&self, info: Info) {
        self.process.post(info, &self.signals.pending, self.accepts(info.signal).then_some(self));
    }

    /// Sends the signal of a fault. The thread cannot go on as it is, so if it has blocked or
    /// ignored the signal, it dies of it.
    pub fn force(&self, info: Info) {
        if self.accepts(info.signal) && self.process.signals.action(info.signal).is_handler() {
            self.signal(info);
        } else if !self.is_dying() {
            self.process.exit(Status::Signal(info.signal as u8));
        }
    }

    fn accepts(&self, signal: u32) -> bool {
        !self.signals.mask().contains(signal) && !self.is_dying()
    }
}
