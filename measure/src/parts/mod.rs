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
pub struct Stage {
    pub part: Part,
    pub cache: Cache,
    /// Its share of the time, which is about its seconds in the default run.
    pub weight: f64,
    pub run: fn(&Session),
}

pub fn stages(plan: &Plan) -> Vec<Stage> {
    let stage = |part, cache, weight, run| Stage { part, cache, weight, run };
    let all = [
        stage(Part::Starts, Cache::Warm, 13.0, starts::back_to_back as fn(&Session)),
        stage(Part::Starts, Cache::Cold, 8.0, starts::back_to_back),
        stage(Part::Varied, Cache::Warm, 18.0, starts::varied),
        stage(Part::Idle, Cache::Warm, 46.0, starts::after_a_pause),
        stage(Part::Burst, Cache::Warm, 7.0, load::burst),
        stage(Part::Arrivals, Cache::Warm, 6.0, load::arrivals),
        stage(Part::Throughput, Cache::Warm, 6.0, throughput::sweep),
        stage(Part::Memory, Cache::Warm, 1.0, sweeps::memory),
        stage(Part::WorkingSet, Cache::Warm, 3.0, working_set::sweep),
        stage(Part::WorkingSet, Cache::Cold, 5.0, working_set::sweep),
        stage(Part::Live, Cache::Warm, 5.0, sweeps::live),
        stage(Part::Checkpoint, Cache::Warm, 2.0, changes::checkpoint),
        stage(Part::Fork, Cache::Warm, 2.0, changes::fork),
        stage(Part::Rollback, Cache::Warm, 2.0, changes::rollback),
        stage(Part::Isolation, Cache::Warm, 5.0, isolation::operations),
        stage(Part::Isolation, Cache::Warm, 7.0, isolation::memory),
        stage(Part::Workloads, Cache::Warm, 100.0, workloads::beside_peers),
    ];
    let parts = plan.chosen_parts();
    all.into_iter()
        .filter(|it| parts.contains(&it.part) && plan.caches.contains(&it.cache))
        .collect()
}
