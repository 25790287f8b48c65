//! Scheduling policies: which thread goes first, and how fast its share of the CPU is used up.

use crate::prelude::*;

/// The highest priority of a real-time thread.
pub const MAX_PRIORITY: u8 = 99;

/// The rank of every thread that takes a fair share. Those with a lower one run before it.
pub(super) const FAIR: u64 = MAX_PRIORITY as u64 + 1;

const USUAL_WEIGHT: u64 = 1024;
const IDLE_WEIGHT: u64 = 3;

/// By niceness, from -20 up. Each step is worth a quarter.
const WEIGHTS: [u32; 40] = {
    let (mut weights, mut step) = ([USUAL_WEIGHT as u32; 40], 1);
    while step <= 20 {
        weights[20 - step] = weights[21 - step] * 5 / 4;
        if step < 20 {
            weights[20 + step] = weights[19 + step] * 4 / 5;
        }
        step += 1;
    }
    weights
};

/// How a thread is scheduled.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Policy {
    /// A `SCHED_` value.
    pub kind: u32,
    /// From 1 to [`MAX_PRIORITY`] under `SCHED_FIFO` and `SCHED_RR`, and otherwise zero.
    pub priority: u8,
    /// From -20 to 19.
    pub niceness: i8,
    pub resets_on_fork: bool,
}

impl Policy {
    /// What a new thread or process starts with.
    pub fn for_child(self) -> Self {
        match self.resets_on_fork {
            false => self,
            true if self.rank() < FAIR => Self::default(),
            true => Self { niceness: self.niceness.max(0), resets_on_fork: false, ..self },
        }
    }

    /// The priority that `ps` and `top` show.
    pub fn shown_priority(self) -> i64 {
        let rank = self.rank();
        if rank < FAIR { rank as i64 - FAIR as i64 - 1 } else { 20 + i64::from(self.niceness) }
    }

    pub(super) fn rank(self) -> u64 {
        if self.kind == SCHED_DEADLINE { 0 } else { FAIR - u64::from(self.priority) }
    }

    /// What so many nanoseconds on the CPU count for.
    pub(super) fn charge(self, elapsed: u64) -> u64 {
        match (self.kind, self.niceness) {
            _ if self.rank() < FAIR => 0,
            (SCHED_IDLE, _) => elapsed * USUAL_WEIGHT / IDLE_WEIGHT,
            (_, 0) => elapsed,
            (_, niceness) => elapsed * USUAL_WEIGHT / u64::from(WEIGHTS[(niceness + 20) as usize]),
        }
    }
}
