//! Many mixed runs through the library, each with a checked result, while nothing piles up.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `THAWBOX_SOAK_RUNS` | 400 | How many runs |
//! | `THAWBOX_SOAK_SEED` | 1 | What picks each run's job, data and place |
//! | `THAWBOX_SOAK_RESULTS` | none | A file for the figures |
//!
//! It counts all that its process holds, so this program must have no other test.

mod jobs;
mod places;
mod results;
#[path = "../support/mod.rs"]
mod support;
mod usage;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;
use thawbox::Store;

use self::jobs::Job;
use self::places::{Place, Places};
use self::results::Results;
use self::support::Home;

/// The threads that start runs.
const CALLERS: usize = 2;
/// Usage is sampled after each of at most so many rounds.
const MAX_ROUNDS: u64 = 20;

/// What became of one run.
struct Run {
    job: Job,
    place: Place,
    time: Duration,
    verdict: Verdict,
}

enum Verdict {
    Right,
    /// It failed cleanly, because another run killed its worker.
    Bereaved,
    Wrong(String),
}

#[test]
fn outputs_are_right_and_usage_is_flat() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (count, seed) = (number("THAWBOX_SOAK_RUNS", 400), number("THAWBOX_SOAK_SEED", 1));
    let template = Store::at(&Home::shared().path).open("default", &mut |_| {}).unwrap();
    let places = Places::new(template);
    // These come first, so that whatever is opened on first use is open by the first sample.
    let pairs = places.all.iter().flat_map(|&(place, _)| Job::ALL.map(|(job, _)| (job, place)));
    let pairs = Vec::from_iter(pairs.filter(|&(job, place)| job.can_run_in(place)));
    let first = pairs.len() as u64;
    assert!(count >= 2 * first, "a soak needs at least {} runs", 2 * first);

    let rounds = (count / 100).clamp(4, MAX_ROUNDS);
    let ends = (0..=rounds).map(|round| first + (count - first) * round / rounds);
    let (mut results, mut start) = (Results::new(seed, &places), 0);
    for end in ends {
        let runs = round(start..end, |number| {
            let mut random = Rng::with_seed(seed.rotate_left(32) ^ number);
            let pair = pairs.get(number as usize).copied();
            let (job, place) = pair.unwrap_or_else(|| choose(&places, &mut random));
            let started = Instant::now();
            let verdict = match places.run(job, place, &mut random) {
                Verdict::Wrong(what) => {
                    Verdict::Wrong(format!("run {number}, {job:?} in {place}: {what}"))
                }
                verdict => verdict,
            };
            Run { job, place, time: started.elapsed(), verdict }
        });
        places.settle();
        results.add(runs, usage::at_rest(results.first_sample()));
        start = end;
    }
    drop(places);
    results.finish(usage::workers().len());

    if let Some(path) = env::var_os("THAWBOX_SOAK_RESULTS") {
        fs::write(path, results.to_string()).unwrap();
    }
    println!("{results}");
    assert!(results.faults.is_empty(), "{} faults", results.faults.len());
}

fn round(numbers: Range<u64>, run: impl Fn(u64) -> Run + Sync) -> Vec<Run> {
    let next = AtomicU64::new(numbers.start);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| numbers.contains(it));
    thread::scope(|scope| {
        let call = || Vec::from_iter(std::iter::from_fn(take).map(&run));
        let callers = [(); CALLERS].map(|()| scope.spawn(call));
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    })
}

fn choose(places: &Places, random: &mut Rng) -> (Job, Place) {
    let job = weighted(&Job::ALL, random);
    loop {
        let place = weighted(&places.all, random);
        if job.can_run_in(place) {
            return (job, place);
        }
    }
}

fn weighted<T: Copy>(choices: &[(T, u32)], random: &mut Rng) -> T {
    let mut left = random.u32(..choices.iter().map(|(_, weight)| weight).sum::<u32>());
    let is_hit = |&&(_, weight): &&(T, u32)| left.checked_sub(weight).map(|it| left = it).is_none();
    choices.iter().find(is_hit).expect("the weights add up to more").0
}
