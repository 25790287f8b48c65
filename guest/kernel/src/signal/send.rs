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
        self.post(info, &self.signals.pending, self.receiver_of(info.signal).as_deref());
    }

    /// One that waits for its tracer is the last choice.
    fn receiver_of(&self, signal: u32) -> Option<Rc<Thread>> {
        let is_free = |thread: &Thread| thread.tracee().is_none_or(|tracee| !tracee.is_stopped());
        self.pick_thread(|thread| thread.accepts(signal) && is_free(thread))
            .or_else(|| self.pick_thread(|thread| thread.accepts(signal)))
    }

    pub(super) fn store_action(&self, signal: u32, action: Action) {
        self.change_shared(|it| &it.handler_sharers, &|it| it.signals.store(signal, action));
    }

    pub fn set_action(&self, signal: u32, mut action: Action) -> Result {
        ensure(!SignalSet::UNSTOPPABLE.contains(signal), EINVAL)?;
        action.mask = action.mask & !SignalSet::UNSTOPPABLE;
        self.store_action(signal, action);
        if action.effect(signal) == Effect::Nothing {
            self.discard(SignalSet::of(&[signal]));
        }
        Ok(())
    }

    /// Finds threads for the process's signals, after one has blocked them or has gone.
    pub fn offer_pending_signals(&self) {
        if !self.signals.pending.set().is_empty() {
            let receivers =
                self.signals.pending.set().iter().filter_map(|signal| self.receiver_of(signal));
            receivers.for_each(|thread| thread.alert());
        }
    }

    /// Carries out a signal that has no handler, and that has fallen to `receiver`.
    pub fn take_default_action(&self, info: Info, receiver: &Thread) {
        match self.signals.effect(info.signal) {
            // The first process of a namespace takes only what it has a handler for.
            _ if self.leads_namespace() && info.signal != SIGSTOP && !info.is_fault() => {}
            Effect::Terminate => receiver.die_of(info),
            Effect::Stop => {
                self.stop(info.signal);
                self.stop_traced_threads(info.signal);
            }
            Effect::Nothing | Effect::RunHandler => {}
        }
    }

    fn post(&self, info: Info, queue: &Pending, receiver: Option<&Thread>) {
        let signal = info.signal;
        if self.pid == 1 {
            return;
        } else if signal == SIGKILL {
            return self.exit(Status::Signal(SIGKILL as u8));
        } else if self.is_exiting() {
            return;
        }
        if signal == SIGCONT {
            self.discard(SignalSet::STOPPING);
            self.resume();
            self.continue_traced_threads();
        } else if SignalSet::STOPPING.contains(signal) {
            self.discard(SignalSet::of(&[SIGCONT]));
        }
        let effect = self.signals.effect(signal);
        let must_wait = self.state.get() == State::Stopped && effect == Effect::Terminate;
        if let Some(receiver) = receiver.filter(|it| !it.is_traced())
            && effect != Effect::RunHandler
            && !must_wait
        {
            return self.take_default_action(info, receiver);
        }
        queue.add(info.shown_to(self));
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
        let action = self.process.signals.action(info.signal);
        if self.accepts(info.signal) && action.is_handler() {
            self.signal(info);
        } else if self.is_traced() {
            // Only if its tracer passes the signal on.
            self.process.store_action(info.signal, action.without_handler());
            self.set_signal_mask(self.signals.mask() & !SignalSet::of(&[info.signal]));
            self.signal(info);
        } else if !self.is_dying() {
            self.die_of(info);
        }
    }

    pub fn die_of(&self, info: Info) {
        self.process.plan_core(info, self);
        self.process.exit(Status::Signal(info.signal as u8));
    }

    fn accepts(&self, signal: u32) -> bool {
        !self.signals.mask().contains(signal) && !self.is_dying()
    }
}
