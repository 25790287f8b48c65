//! The threads that wait for the CPU, in the order in which they get it.

use frame::clock::monotonic;

use super::policy::FAIR;
use super::{SLICE, Task};
use crate::prelude::*;

/// The turn of a thread under `SCHED_RR`, in nanoseconds.
pub const QUANTUM: u64 = 100_000_000;

/// Real-time threads that never rest get this much of each period, so that a shell can still kill them.
const REALTIME_SHARE: u64 = 950_000_000;
const REALTIME_PERIOD: u64 = 1_000_000_000;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// A real-time thread's rank, or else [`FAIR`] and its `vruntime`.
    pub order: u64,
    arrival: u64,
}

#[derive(Default)]
pub(super) struct RunQueue {
    threads: BTreeMap<Place, Rc<Task>>,
    pub arrivals: u64,
    /// The thread that the running one last woke. It is likely to hold what the others wait for.
    pub next_buddy: Option<Place>,
    /// The greatest `vruntime` at which a thread has been picked.
    pub min_vruntime: u64,
    /// Since when a real-time thread has always been ready.
    realtime_since: Option<u64>,
}

impl RunQueue {
    pub fn len(&self) -> usize {
        self.threads.len()
    }

    pub fn first(&self) -> Option<Place> {
        self.threads.first_key_value().map(|(&place, _)| place)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Task> {
        self.threads.values().map(|task| &**task)
    }

    pub fn first_where(&self, suits: &dyn Fn(&Task) -> bool) -> Option<Place> {
        self.threads.iter().find(|(_, task)| suits(task)).map(|(&place, _)| place)
    }

    /// What [`pick`](Self::pick) would give if all threads suited, and else the first that does.
    pub fn pick_where(&mut self, suits: &dyn Fn(&Task) -> bool) -> Option<Rc<Task>> {
        let first = self.first_where(suits)?;
        let picked = self.pick()?;
        if suits(&picked) {
            return Some(picked);
        }
        self.insert(picked.place.get(), picked);
        self.threads.remove(&first)
    }

    /// The next buddy, unless it is a slice ahead of the first thread; else that one.
    pub fn pick(&mut self) -> Option<Rc<Task>> {
        let (first, realtime_since) = (self.first(), self.realtime_since.take());
        let first = first?;
        if first.order < FAIR {
            let since = *self.realtime_since.insert(realtime_since.unwrap_or_else(monotonic));
            let is_throttled = (monotonic() - since) % REALTIME_PERIOD >= REALTIME_SHARE;
            let mut fair = self.threads.keys().filter(|it| is_throttled && it.order >= FAIR);
            return self.threads.remove(&fair.next().copied().unwrap_or(first));
        }
        self.min_vruntime = self.min_vruntime.max(first.order - FAIR);
        let next_buddy = self.next_buddy.take().filter(|it| it.order < first.order + SLICE);
        next_buddy.and_then(|it| self.threads.remove(&it)).or_else(|| self.threads.remove(&first))
    }

    /// Adds a thread behind its equals.
    pub fn push(&mut self, task: Rc<Task>) -> Place {
        task.vruntime.update(|it| it.max(self.min_vruntime.saturating_sub(SLICE)));
        task.turn_began.set(Some(task.runtime.get()));
        self.arrivals += 1;
        let rank = task.policy().rank();
        let order = if rank < FAIR { rank } else { FAIR + task.vruntime.get() };
        self.insert(Place { order, arrival: self.arrivals }, task)
    }

    /// Adds the thread that has just run. A real-time one stays ahead of its equals while its turn lasts.
    pub fn put_back(&mut self, task: Rc<Task>) {
        let policy = task.policy();
        let lasts = |began| policy.kind != SCHED_RR || task.runtime.get() - began < QUANTUM;
        if policy.rank() < FAIR && task.turn_began.get().is_some_and(lasts) {
            self.insert(Place { order: policy.rank(), ..task.place.get() }, task);
        } else {
            self.push(task);
        }
    }

    /// Has the running thread [put back](Self::put_back) behind those that it shares the CPU
    /// with, but at most `reach` nanoseconds behind the first.
    pub fn give_up_turn(&mut self, task: &Task, reach: u64) {
        self.next_buddy = None;
        task.turn_began.set(None);
        if let Some((first, (last, _))) = self.first().zip(self.threads.last_key_value()) {
            let order = last.order.min(first.order.saturating_add(reach));
            task.vruntime.update(|it| it.max(order.saturating_sub(FAIR)));
        }
    }

    /// Moves a thread whose rank has changed, if it is here.
    pub fn reorder(&mut self, task: &Task) {
        if let Some(task) = self.threads.remove(&task.place.get()) {
            self.push(task);
        }
    }

    fn insert(&mut self, place: Place, task: Rc<Task>) -> Place {
        task.place.set(place);
        self.threads.insert(place, task);
        place
    }
}
