//! How many runs a second each number of cores gives.

use std::time::{Duration, Instant};
use std::{iter, thread};

use thawbox::PoolOptions;

use super::AS_USED;
use crate::cores::on_cores;
use crate::error::Attempt;
use crate::sampling::{Sample, Sampler};
use crate::session::Session;
use crate::subject::{Runner, Setup};

/// Long enough for several of the slowest runs, and short enough for several turns.
const SPELL: Duration = Duration::from_millis(100);

pub fn sweep(session: &Session) {
    let all = session.cores() as usize;
    let doubles = iter::successors(Some(1), |cores| Some(cores * 2)).take_while(|&it| it < all);
    let (ways, mut runners) = (session.ways(AS_USED), Vec::new());
    for cores in doubles.chain([all]) {
        // A pool takes its size from the cores that it may use, and a process inherits them.
        let held = (cores > PoolOptions::VMS_PER_PROCESS).then_some(cores);
        let setup = Setup { held, ..session.setup(session.job) };
        let prepare = || session.runners(setup, &ways, |it| session.plan.wants_in_slow_parts(it));
        match on_cores(cores, prepare) {
            Ok(prepared) => runners.extend(prepared.into_iter().map(|it| (cores, it))),
            Err(cause) => return session.omit("Every subject", cause.into()),
        }
    }
    runners.sort_by(|(_, a), (_, b)| a.name.cmp(&b.name));
    session.sample(runners.chunk_by(|(_, a), (_, b)| a.name == b.name).map(|points| {
        let sample = |(cores, runner): &(usize, Runner)| {
            let between = on_cores(*cores, || saturate(runner, *cores))??;
            Ok(Sample { size: Some(*cores as u64), ..Sample::lasting(between) })
        };
        Sampler::new(&points[0].1.name, move || points.iter().map(sample).collect())
    }));
}

/// Has each of `callers` threads do one run after another. Returns the time from one result to the
/// next, of all together.
fn saturate(runner: &Runner, callers: usize) -> Attempt<Duration> {
    let call = || {
        // The first may have to start a pool's VM, or move it to this thread.
        runner.run()?;
        let (started, mut runs) = (Instant::now(), 0);
        while runs == 0 || started.elapsed() < SPELL {
            runs += runner.run().map(|_| 1)?;
        }
        Attempt::Ok(f64::from(runs) / started.elapsed().as_secs_f64())
    };
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, call);
        let threads = Vec::from_iter((0..callers).map(spawn));
        let rates = threads.into_iter().map(|it| it?.join().expect("a run does not panic"));
        rates.sum::<Attempt<f64>>().map(|rate| Duration::from_secs_f64(1.0 / rate))
    })
}
