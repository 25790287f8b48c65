//! Runs that overlap. Each is timed from when it was due, so the time that it spent waiting for a
//! thread or a core is counted, and a stall is not hidden by the runs that it held back.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::USUAL;
use crate::Phase;
use crate::error::Attempt;
use crate::sampling::{Sample, Sampler};
use crate::session::Session;
use crate::statistics::FEWEST_TURNS;
use crate::subject::{Runner, Timing};

/// The threads that take arrivals. Further runs wait for one, on the clock.
const CALLERS: usize = 64;
/// In less, a queue has no time to build up.
const SHORTEST_TURN: Duration = Duration::from_secs(1);
/// A request to stop is heard only between turns.
const LONGEST_TURN: Duration = Duration::from_secs(2);

pub fn burst(session: &Session) {
    let count = session.plan.burst;
    let runners = able(session, |typical| {
        session.too_long("one burst", typical * count as u32 / session.cores())
    });
    let schedule = vec![Duration::ZERO; count];
    session.sample(runners.iter().map(|runner| {
        Sampler::new(&runner.name, || follow(&schedule, count, count as u64, &|| runner.run()))
    }));
}

pub fn arrivals(session: &Session) {
    let (rate, cores) = (session.plan.rate, session.cores());
    let runners = able(session, |typical| {
        let reason = format!("at {typical:.0?} a run, {cores} cores cannot keep up; lower --rate");
        (typical * rate > Duration::from_secs(cores.into())).then_some(reason)
    });
    let turn = session.time_left() / (FEWEST_TURNS * runners.len().max(1)) as u32;
    let count = (turn.clamp(SHORTEST_TURN, LONGEST_TURN).as_secs_f64() * f64::from(rate)) as usize;
    let count = count.min(session.plan.samples.unwrap_or(usize::MAX));
    session.sample(runners.iter().map(|runner| {
        // Every subject meets the same arrivals.
        let mut random = fastrand::Rng::with_seed(0);
        Sampler::new(&runner.name, move || {
            follow(&poisson(&mut random, rate, count), CALLERS, rate.into(), &|| runner.run())
        })
    }));
}

/// The runners, less those whose typical run gives a reason to leave them out.
fn able(session: &Session, objection: impl Fn(Duration) -> Option<String>) -> Vec<Runner> {
    let mut runners = session.runners(session.setup(session.job), &session.ways(USUAL), |_| true);
    session.leave_out(&mut runners, objection);
    runners
}

/// The times of `count` independent arrivals.
fn poisson(random: &mut fastrand::Rng, rate: u32, count: usize) -> Vec<Duration> {
    let mut time = 0.0;
    let mut next = || {
        time -= (1.0 - random.f64()).ln() / f64::from(rate);
        Duration::from_secs_f64(time)
    };
    (0..count).map(|_| next()).collect()
}

/// Has `callers` threads begin a run at each time in `schedule`.
fn follow(
    schedule: &[Duration],
    callers: usize,
    size: u64,
    run: &(dyn Fn() -> Attempt<Timing> + Sync),
) -> Attempt<Vec<Sample>> {
    let (zero, next) = (OnceLock::<Instant>::new(), AtomicUsize::new(0));
    let call = || {
        let mut samples = Vec::new();
        while let Some(&offset) = schedule.get(next.fetch_add(1, Ordering::Relaxed)) {
            let due = *zero.wait() + offset;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let mut timing =
                run().inspect_err(|_| next.store(schedule.len(), Ordering::Relaxed))?;
            timing.phases.push((Phase::Queue, timing.started.saturating_duration_since(due)));
            samples.push((due, Sample::of(timing, Some(size))));
        }
        Attempt::Ok(samples)
    };
    let mut samples = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, call);
        let threads = Vec::from_iter((0..callers.min(schedule.len())).map(spawn));
        zero.get_or_init(Instant::now);
        let ended = threads.into_iter().map(|it| it?.join().expect("a run does not panic"));
        ended.collect::<Attempt<Vec<_>>>().map(|all| Vec::from_iter(all.into_iter().flatten()))
    })?;
    samples.sort_by_key(|(due, _)| *due);
    Ok(samples.into_iter().map(|(_, sample)| sample).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrivals_come_at_their_rate_and_unevenly() {
        let times = poisson(&mut fastrand::Rng::with_seed(1), 200, 20_000);
        assert!((97.0..103.0).contains(&times[19_999].as_secs_f64()));
        let longer = times.windows(2).filter(|it| it[1] - it[0] > Duration::from_millis(5)).count();
        assert!((7000..7700).contains(&longer), "1/e of the gaps pass their mean: {longer}");
    }

    #[test]
    fn a_stall_is_charged_to_every_run_that_it_held_back() {
        let (stall, runs) = (Duration::from_millis(50), AtomicUsize::new(0));
        let run = || {
            let takes = stall * u32::from(runs.fetch_add(1, Ordering::Relaxed) == 0);
            let (started, phases) = (Instant::now(), vec![(Phase::Run, takes)]);
            thread::sleep(takes);
            Ok(Timing { started, phases, stdout: Vec::new(), restored_by: None })
        };
        let schedule = Vec::from_iter((0..10).map(Duration::from_millis));
        let samples = follow(&schedule, 1, 1000, &run).unwrap();
        assert_eq!(samples.len(), schedule.len());
        for (sample, due) in samples.iter().zip(schedule) {
            assert!(Duration::from_nanos(sample.value) >= stall - due);
        }
    }
}
