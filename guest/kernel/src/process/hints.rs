//! What a thread asks of the scheduler beyond its [policy](crate::sched::Policy).

use super::Thread;

const USUAL_SLACK: u64 = 50_000;

/// These are kept for those who ask, and have no effect. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Hints {
    pub io_priority: u32,
    pub timer_slack: u64,
    /// What the slack goes back to when it is set to zero.
    pub default_timer_slack: u64,
    /// The runtime, deadline and period of `SCHED_DEADLINE`.
    pub reservation: [u64; 3],
    /// What `set_mempolicy` was given.
    pub memory_policy: u16,
}

impl Default for Hints {
    fn default() -> Self {
        let (timer_slack, default_timer_slack) = (USUAL_SLACK, USUAL_SLACK);
        Self {
            io_priority: 0,
            timer_slack,
            default_timer_slack,
            reservation: [0; 3],
            memory_policy: 0,
        }
    }
}

impl Thread {
    pub(super) fn inherit_scheduling(&self, parent: &Self) {
        let hints = parent.hints.get();
        self.hints.set(Hints { default_timer_slack: hints.timer_slack, ..hints });
        self.task.set_policy(parent.task.policy().for_child());
        self.task.inherit_cpus(&parent.task, self.shares_memory_with(parent));
    }

    pub fn set_timer_slack(&self, slack: u64) {
        self.hints.update(|hints| {
            let timer_slack = if slack == 0 { hints.default_timer_slack } else { slack };
            Hints { timer_slack, ..hints }
        });
    }
}
