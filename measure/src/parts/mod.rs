//! The parts of the benchmark, and how they share its time.

mod isolation;
mod load;
mod sweeps;
mod working_set;

use crate::contest::{Contestant, Sample};
use crate::session::Session;
use crate::{Cache, Part, Peer, Plan, Way};

/// The ways that a part tries unless it is told which.
const USUAL: &[Way] = &[Way::Pool, Way::AUTO];

/// A part, with one state of the cache.
pub struct Stage {
    pub part: Part,
    pub cache: Cache,
    /// Its seconds in the default run.
    pub weight: f64,
    pub run: fn(&Session),
}

pub fn stages(plan: &Plan) -> Vec<Stage> {
    let stage = |part, cache, weight, run| Stage { part, cache, weight, run };
    let all = [
        stage(Part::Starts, Cache::Warm, 13.0, starts as fn(&Session)),
        stage(Part::Starts, Cache::Cold, 8.0, starts),
        stage(Part::Burst, Cache::Warm, 7.0, load::burst),
        stage(Part::Arrivals, Cache::Warm, 6.0, load::arrivals),
        stage(Part::Memory, Cache::Warm, 1.0, sweeps::memory),
        stage(Part::WorkingSet, Cache::Warm, 3.0, working_set::sweep),
        stage(Part::WorkingSet, Cache::Cold, 5.0, working_set::sweep),
        stage(Part::Live, Cache::Warm, 5.0, sweeps::live),
        stage(Part::Isolation, Cache::Warm, 5.0, isolation::operations),
        stage(Part::Isolation, Cache::Warm, 7.0, isolation::memory),
    ];
    let parts = plan.chosen_parts();
    all.into_iter()
        .filter(|it| parts.contains(&it.part) && plan.caches.contains(&it.cache))
        .collect()
}

/// One run at a time. A peer with no snapshot has nothing of its own to be cold.
fn starts(session: &Session) {
    let ways = session.ways(&Vec::from_iter(Way::all()));
    let take_part = if session.cache == Cache::Cold { Peer::restores } else { |_: &Peer| true };
    let entrants = session.entrants(session.setup(session.job), &ways, take_part);
    session.contest(entrants.iter().map(|entrant| {
        Contestant::new(&entrant.name, || Ok(vec![Sample::of(entrant.run()?, None)]))
    }));
}
