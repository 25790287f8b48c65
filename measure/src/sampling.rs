//! Taking samples in turns, so that a noisy moment weighs on every subject alike.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::error::Attempt;
use crate::subject::Timing;
use crate::{Cache, Cost, Failure, Key, Part, Phase, Series, Unit};

/// The rounds that the time is cut into, where the runs are short enough.
const ROUNDS: u32 = 20;

/// One measurement, and the series that it belongs to.
#[derive(Default)]
pub struct Sample {
    pub size: Option<u64>,
    pub cost: Option<Cost>,
    pub workload: Option<String>,
    pub value: u64,
    pub phases: Vec<(Phase, u64)>,
    pub restored_by: Option<&'static str>,
}

impl Sample {
    pub fn of(timing: Timing, size: Option<u64>) -> Self {
        let phases = timing.phases.into_iter().map(|(phase, time)| (phase, time.as_nanos() as u64));
        let phases = Vec::from_iter(phases);
        let value = phases.iter().map(|(_, time)| time).sum();
        Self { size, value, phases, restored_by: timing.restored_by, ..Self::default() }
    }

    /// A time that has no phases.
    pub fn lasting(time: Duration) -> Self {
        Self { value: time.as_nanos() as u64, ..Self::default() }
    }
}

pub struct Sampler<'a> {
    subject: String,
    /// The least that can be measured: a run, a burst, or each point of a sweep.
    step: Box<dyn FnMut() -> Attempt<Vec<Sample>> + 'a>,
    series: BTreeMap<Key, Series>,
    failure: Option<Failure>,
}

impl<'a> Sampler<'a> {
    pub fn new(subject: &str, step: impl FnMut() -> Attempt<Vec<Sample>> + 'a) -> Self {
        let (subject, step) = (subject.into(), Box::new(step));
        Self { subject, step, series: BTreeMap::new(), failure: None }
    }

    /// The subject's name and its series. One wrong answer casts doubt on all of its times.
    pub fn finish(self) -> (String, Attempt<Vec<Series>>) {
        (self.subject, self.failure.map_or_else(|| Ok(self.series.into_values().collect()), Err))
    }

    /// The samples in its shortest series.
    fn count(&self) -> usize {
        self.series.values().map(|series| series.samples.len()).min().unwrap_or(0)
    }

    fn record(&mut self, sampling: &Sampling, turn: u32, sample: Sample) {
        let (Sampling { part, cache, .. }, Sample { size, cost, .. }) = (*sampling, &sample);
        let (subject, workload) = (self.subject.clone(), sample.workload.clone());
        let key = Key { part, cache, subject, size: *size, cost: *cost, workload };
        let series = self.series.entry(key).or_insert_with_key(|key| Series {
            key: key.clone(),
            unit: if *cost == Some(Cost::Memory) { Unit::Bytes } else { Unit::Nanoseconds },
            restored_by: <_>::default(),
            samples: Vec::new(),
            turns: Vec::new(),
            phases: BTreeMap::new(),
        });
        series.restored_by.extend(sample.restored_by.map(String::from));
        series.samples.push(sample.value);
        series.turns.push(turn);
        for (phase, time) in sample.phases {
            series.phases.entry(phase).or_default().push(time);
        }
    }
}

/// It ends after `time`, or when each series has its `samples`. One of the two is given.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub part: Part,
    pub cache: Cache,
    pub time: Option<Duration>,
    pub samples: Option<usize>,
}

impl Sampling {
    /// Gives each sampler a turn in each round, in an order that changes. There is at least one
    /// round. `go_on` hears what share is done before each step, and may end it all.
    pub fn take_samples(&self, samplers: &mut [Sampler], go_on: &mut dyn FnMut(f64) -> bool) {
        let (started, mut random) = (Instant::now(), fastrand::Rng::with_seed(0));
        let slice = self.time.map(|time| time / ROUNDS / samplers.len().max(1) as u32);
        let share_of = |time: Duration| started.elapsed().div_duration_f64(time);
        let mut order = Vec::from_iter(0..samplers.len());
        for round in 0.. {
            let quota = self.samples.unwrap_or(usize::MAX);
            let due = self.samples.map_or(quota, |all| {
                quota.min(all.div_ceil(ROUNDS as usize) * (round as usize + 1))
            });
            let least = order.iter().map(|&index| samplers[index].count()).min().unwrap_or(0);
            random.shuffle(&mut order);
            for &index in &order {
                let (sampler, turn) = (&mut samplers[index], Instant::now());
                while sampler.failure.is_none() && sampler.count() < due {
                    if !go_on(self.time.map_or(0.0, share_of).max(least as f64 / quota as f64)) {
                        return;
                    }
                    match (sampler.step)() {
                        Ok(all) => all.into_iter().for_each(|it| sampler.record(self, round, it)),
                        Err(failure) => sampler.failure = Some(failure),
                    }
                    if slice.is_some_and(|slice| turn.elapsed() >= slice) {
                        break;
                    }
                }
            }
            order.retain(|&it| samplers[it].failure.is_none() && samplers[it].count() < quota);
            // It stops at the end of a round, whichever is nearest to the time.
            let next = started.elapsed() + started.elapsed() / (2 * (round + 1));
            if order.is_empty() || self.time.is_some_and(|time| next >= time) {
                return;
            }
        }
    }
}
