//! How a start follows the limit on memory, and the number of sandboxes that are alive.

use thawbox::PoolOptions;

use super::USUAL;
use crate::error::Attempt;
use crate::sampling::{Sample, Sampler};
use crate::session::Session;
use crate::subject::{Runner, Setup};
use crate::{Failure, Way, free_memory};

/// What must stay free on the host while sandboxes are piled up.
const RESERVE: u64 = 1 << 30;

pub fn memory(session: &Session) {
    let sizes = &session.plan.memory_sizes;
    let prepare =
        |way, memory| Setup { memory: Some(memory), ..session.setup(session.job) }.ours(way);
    sample_over(session, sizes, USUAL, prepare, one_run);
}

pub fn one_run(runner: &Runner) -> Attempt<Sample> {
    Ok(Sample::of(runner.run()?, None))
}

/// Takes samples, where a step of each way is one sample at each of its points.
pub fn sample_over<T>(
    session: &Session,
    points: &[u64],
    usual: &[Way],
    prepare: impl Fn(Way, u64) -> Attempt<T>,
    sample: impl Fn(&T) -> Attempt<Sample> + Copy,
) {
    let samplers = session.ways(usual).into_iter().filter_map(|way| {
        let at = |&point| Some((point, session.admit(way.profile(), || prepare(way, point))?));
        let prepared = Vec::from_iter(points.iter().filter_map(at));
        (!prepared.is_empty()).then_some(Sampler::new(way.name(), move || {
            prepared
                .iter()
                .map(|(point, it)| Ok(Sample { size: Some(*point), ..sample(it)? }))
                .collect()
        }))
    });
    session.sample(samplers);
}

/// A point's samples are the last starts on the way up to it: as many as one worker holds, so that
/// they include the start of a worker.
pub fn live(session: &Session) {
    let points = &session.plan.live;
    let most = points.iter().copied().max().unwrap_or(0);
    let setup = Setup { held: Some(most as usize + 1), ..session.setup(session.job) };
    let ways = session.ways(USUAL).into_iter();
    let able = ways.filter(|&way| session.admit(way.profile(), || setup.ours(way)).is_some());
    session.sample(able.map(|way| {
        Sampler::new(way.name(), move || {
            // A pool from an earlier step would have its VMs already.
            let runner = setup.ours(way)?;
            let (mut held, mut samples) = (vec![runner.hold()?.1], Vec::new());
            for alive in (1..=most).take_while(|_| session.goes_on()) {
                check_room()?;
                let (timing, sandbox) = runner.hold()?;
                held.push(sandbox);
                let near = alive..alive + PoolOptions::VMS_PER_PROCESS as u64;
                let point = points.iter().copied().filter(|point| near.contains(point)).min();
                samples.extend(point.is_some().then(|| Sample::of(timing, point)));
            }
            Ok(samples)
        })
    }));
}

pub fn check_room() -> Attempt<()> {
    match free_memory()? > RESERVE {
        true => Ok(()),
        false => Err(Failure::new("the host has under 1 GiB of memory left")),
    }
}
