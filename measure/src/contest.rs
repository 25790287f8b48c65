//! Taking samples in turns, so that a noisy moment weighs on every subject alike.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::error::Attempt;
use crate::subject::Life;
use crate::{Cache, Cost, Failure, Key, Part, Phase, Series, Unit};

/// The rounds that a contest is cut into, where its runs are short enough.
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
    pub fn of(life: Life, size: Option<u64>) -> Self {
        let phases = life.phases.into_iter().map(|(phase, time)| (phase, time.as_nanos() as u64));
        let phases = Vec::from_iter(phases);
        let value = phases.iter().map(|(_, time)| time).sum();
        Self { size, value, phases, restored_by: life.restored_by, ..Self::default() }
    }

    /// A time that has no phases.
    pub fn lasting(time: Duration) -> Self {
        Self { value: time.as_nanos() as u64, ..Self::default() }
    }
}

pub struct Contestant<'a> {
    subject: String,
    /// The least that can be measured: a run, a burst, or each point of a sweep.
    step: Box<dyn FnMut() -> Attempt<Vec<Sample>> + 'a>,
    series: BTreeMap<Key, Series>,
    failure: Option<Failure>,
}

impl<'a> Contestant<'a> {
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

    fn record(&mut self, contest: &Contest, turn: u32, sample: Sample) {
        let (Contest { part, cache, .. }, Sample { size, cost, .. }) = (*contest, &sample);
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
pub struct Contest {
    pub part: Part,
    pub cache: Cache,
    pub time: Option<Duration>,
    pub samples: Option<usize>,
}

impl Contest {
    /// Gives each contestant a turn in each round, in an order that changes. There is at least one
    /// round. `go_on` hears what share is done before each step, and may end the contest.
    pub fn hold(&self, contestants: &mut [Contestant], go_on: &mut dyn FnMut(f64) -> bool) {
        let (started, mut random) = (Instant::now(), fastrand::Rng::with_seed(0));
        let slice = self.time.map(|time| time / ROUNDS / contestants.len().max(1) as u32);
        let share_of = |time: Duration| started.elapsed().div_duration_f64(time);
        let mut order = Vec::from_iter(0..contestants.len());
        for round in 0.. {
            let quota = self.samples.unwrap_or(usize::MAX);
            let due = self.samples.map_or(quota, |all| {
                quota.min(all.div_ceil(ROUNDS as usize) * (round as usize + 1))
            });
            let least = order.iter().map(|&index| contestants[index].count()).min().unwrap_or(0);
            random.shuffle(&mut order);
            for &index in &order {
                let (contestant, turn) = (&mut contestants[index], Instant::now());
                while contestant.failure.is_none() && contestant.count() < due {
                    if !go_on(self.time.map_or(0.0, share_of).max(least as f64 / quota as f64)) {
                        return;
                    }
                    match (contestant.step)() {
                        Ok(all) => {
                            all.into_iter().for_each(|it| contestant.record(self, round, it))
                        }
                        Err(failure) => contestant.failure = Some(failure),
                    }
                    if slice.is_some_and(|slice| turn.elapsed() >= slice) {
                        break;
                    }
                }
            }
            order
                .retain(|&it| contestants[it].failure.is_none() && contestants[it].count() < quota);
            // It stops at the end of a round, whichever is nearest to the time.
            let next = started.elapsed() + started.elapsed() / (2 * (round + 1));
            if order.is_empty() || self.time.is_some_and(|time| next >= time) {
                return;
            }
        }
    }
}
