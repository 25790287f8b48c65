//! The parts of the benchmark, and how they share its time.

mod changes;
mod isolation;
mod load;
mod starts;
mod sweeps;
mod throughput;
mod working_set;
mod workloads;

use crate::session::Session;
use crate::{Cache, Part, Plan, Way};

/// The ways that a part tries unless it is told which.
const USUAL: &[Way] = &[Way::Pool, Way::AUTO];
/// The same, for the parts that show what a user meets.
const AS_USED: &[Way] = &[Way::Pool, Way::AUTO, Way::Cli];

/// A part, with one state of the cache.
pub struct Step {
    pub part: Part,
    pub cache: Cache,
    /// Its share of the time, which is about its seconds in the default run.
    pub weight: f64,
    pub run: fn(&Session),
}

pub fn schedule(plan: &Plan) -> Vec<Step> {
    let step = |part, cache, weight, run| Step { part, cache, weight, run };
    let all = [
        step(Part::Starts, Cache::Warm, 13.0, starts::back_to_back as fn(&Session)),
        step(Part::Starts, Cache::Cold, 8.0, starts::back_to_back),
        step(Part::Varied, Cache::Warm, 18.0, starts::varied),
        step(Part::Idle, Cache::Warm, 46.0, starts::after_a_pause),
        step(Part::Burst, Cache::Warm, 7.0, load::burst),
        step(Part::Arrivals, Cache::Warm, 6.0, load::arrivals),
        step(Part::Throughput, Cache::Warm, 6.0, throughput::sweep),
        step(Part::Memory, Cache::Warm, 1.0, sweeps::memory),
        step(Part::WorkingSet, Cache::Warm, 3.0, working_set::sweep),
        step(Part::WorkingSet, Cache::Cold, 5.0, working_set::sweep),
        step(Part::Live, Cache::Warm, 5.0, sweeps::live),
        step(Part::Checkpoint, Cache::Warm, 2.0, changes::sweep),
        step(Part::Fork, Cache::Warm, 2.0, changes::sweep),
        step(Part::Rollback, Cache::Warm, 2.0, changes::sweep),
        step(Part::Isolation, Cache::Warm, 5.0, isolation::operations),
        step(Part::Isolation, Cache::Warm, 7.0, isolation::memory),
        step(Part::Workloads, Cache::Warm, 100.0, workloads::beside_peers),
    ];
    let parts = plan.chosen_parts();
    all.into_iter()
        .filter(|it| parts.contains(&it.part) && plan.caches.contains(&it.cache))
        .collect()
}
