//! Sets of signals, and the queues in which signals wait.

use core::ops::{BitAnd, BitOr, Not};

use super::Info;
use crate::prelude::*;

/// Signals from this one up are queued each time that they are sent; the others only once.
const FIRST_REALTIME: u32 = 32;

/// `sigset_t`, as the kernel has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct SignalSet(pub u64);

impl SignalSet {
    pub const STOPPING: Self = Self::of(&[SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU]);
    /// The signals that cannot be blocked, ignored or handled.
    pub const UNSTOPPABLE: Self = Self::of(&[SIGKILL, SIGSTOP]);
    /// The signals that an instruction raises, which are delivered before others.
    const SYNCHRONOUS: Self = Self::of(&[SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGSYS]);

    pub const fn of(signals: &[u32]) -> Self {
        match signals {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << (*first - 1) | Self::of(rest).0),
        }
    }

    pub fn contains(self, signal: u32) -> bool {
        !(self & Self::of(&[signal])).is_empty()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = u32> {
        (1..=super::LAST).filter(move |&signal| self.contains(signal))
    }
}

impl BitAnd for SignalSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for SignalSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// The signals that wait for one thread, or for any thread of a process.
#[derive(Default)]
pub struct Pending {
    set: Cell<SignalSet>,
    queue: RefCell<VecDeque<Info>>,
}

impl Pending {
    pub fn set(&self) -> SignalSet {
        self.set.get()
    }

    pub fn len(&self) -> usize {
        self.queue.borrow().len()
    }

    /// The one that came after `earlier` others.
    pub fn get(&self, earlier: usize) -> Option<Info> {
        self.queue.borrow().get(earlier).copied()
    }

    pub(super) fn add(&self, info: Info) {
        if info.signal >= FIRST_REALTIME || !self.set().contains(info.signal) {
            self.set.set(self.set() | SignalSet::of(&[info.signal]));
            self.queue.borrow_mut().push_back(info);
        }
    }

    /// Takes the most pressing signal of `wanted`.
    pub(super) fn take(&self, wanted: SignalSet) -> Option<Info> {
        let present = self.set() & wanted;
        let first =
            [present & SignalSet::SYNCHRONOUS, present].into_iter().find(|set| !set.is_empty())?;
        self.withdraw(|info| info.signal == first.0.trailing_zeros() + 1)
    }

    /// Takes back the signal of the timer `id`.
    pub fn withdraw_timer(&self, id: i32) -> Option<Info> {
        self.withdraw(|info| info.code == SI_TIMER && info.details[0] as i32 == id)
    }

    pub(super) fn discard(&self, signals: SignalSet) {
        self.set.set(self.set() & !signals);
        self.queue.borrow_mut().retain(|info| !signals.contains(info.signal));
    }

    fn withdraw(&self, suits: impl Fn(&Info) -> bool) -> Option<Info> {
        let mut queue = self.queue.borrow_mut();
        let index = queue.iter().position(suits)?;
        let info = queue.remove(index)?;
        if queue.iter().all(|other| other.signal != info.signal) {
            self.set.set(self.set() & !SignalSet::of(&[info.signal]));
        }
        Some(info)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_come_first_and_only_realtime_signals_queue() {
        let pending = Pending::default();
        [40, SIGINT, 40, SIGINT, SIGSEGV, 64]
            .into_iter()
            .for_each(|signal| pending.add(Info::from_kernel(signal)));
        let order: Vec<_> =
            core::iter::from_fn(|| pending.take(!SignalSet(0))).map(|info| info.signal).collect();
        assert_eq!(order, [SIGSEGV, SIGINT, 40, 40, 64]);
        assert!(pending.set().is_empty());
    }
}
