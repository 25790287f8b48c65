//! One part of a benchmark: who takes part, for how long, and what they gave.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::error::Attempt;
use crate::job::Job;
use crate::sampling::{Sampler, Sampling};
use crate::subject::{Runner, Setup};
use crate::{Cache, Failure, Omission, Part, Peer, Plan, Profile, Results, Way};

/// What a part is given to work with.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub plan: &'a Plan,
    pub job: &'a Job,
    pub part: Part,
    pub cache: Cache,
    /// Its share of the plan's duration.
    pub time: Duration,
    pub scratch: &'a Path,
    /// What the reasons for omissions are about.
    pub workload: Option<&'a str>,
    pub started: Instant,
    pub peers: &'a [&'a Peer],
    pub results: &'a RefCell<Results>,
    pub go_on: &'a dyn Fn(f64) -> bool,
}

impl Session<'_> {
    pub fn about<'a>(&'a self, workload: &'a str) -> Session<'a> {
        Session { workload: Some(workload), ..*self }
    }

    pub fn cores(&self) -> u32 {
        self.results.borrow().host.cores as u32
    }

    /// What preparing has left of its time, or else a third of it.
    pub fn time_left(&self) -> Duration {
        self.time.saturating_sub(self.started.elapsed()).max(self.time / 3)
    }

    /// Whether nobody has asked for a stop.
    pub fn goes_on(&self) -> bool {
        (self.go_on)(0.0)
    }

    /// The chosen ways that mean something here. One that was named and does not is listed.
    pub fn ways(&self, usual: &[Way]) -> Vec<Way> {
        let mut ways = self.plan.chosen_ways(usual);
        ways.retain(|&way| {
            let reason = match (way, self.part, self.cache) {
                (Way::Pool, _, Cache::Cold) => "a pool's VMs are never cold",
                (Way::Cli, Part::Live, _) => "the command holds only one sandbox",
                (Way::Cli, Part::Checkpoint | Part::Fork | Part::Rollback, _) => {
                    "the command keeps no sandbox"
                }
                _ => return true,
            };
            if self.plan.ways.is_some() {
                self.admit(way.profile(), || Err::<(), _>(Failure::new(reason)));
            }
            false
        });
        ways
    }

    pub fn setup<'a>(&'a self, job: &'a Job) -> Setup<'a> {
        let (plan, cache, scratch) = (self.plan, self.cache, self.scratch);
        Setup { plan, job, cache, scratch, memory: None, held: None }
    }

    /// The chosen ways and the peers that `take_part`, ready for the setup's job and seen to do it.
    pub fn runners(
        &self,
        setup: Setup,
        ways: &[Way],
        take_part: impl Fn(&Peer) -> bool,
    ) -> Vec<Runner> {
        let ours = ways.iter().map(|&way| self.admit(way.profile(), || setup.ours(way)));
        let peers = self.peers.iter().filter(|peer| take_part(peer));
        let peers = peers.map(|peer| self.admit(peer.profile(setup), || peer.prepare(setup)));
        ours.chain(peers).flatten().collect()
    }

    /// Omits the runners whose typical run gives a reason to.
    pub fn leave_out(
        &self,
        runners: &mut Vec<Runner>,
        objection: impl Fn(Duration) -> Option<String>,
    ) {
        runners.retain(|runner| {
            let reason = objection(runner.typical);
            reason.map(|reason| self.omit(&runner.name, Failure(reason))).is_none()
        });
    }

    /// The objection to a `step` that `takes` over a quarter of the time, unless samples are counted.
    pub fn too_long(&self, step: &str, takes: Duration) -> Option<String> {
        let reason = format!("{step} would take about {takes:.1?}; allow more with --duration");
        (takes > self.time / 4 && self.plan.samples.is_none()).then_some(reason)
    }

    /// Lists a subject, and omits it with the reason if it cannot be prepared.
    pub fn admit<T>(&self, profile: Profile, prepare: impl FnOnce() -> Attempt<T>) -> Option<T> {
        let name = profile.name.clone();
        let mut results = self.results.borrow_mut();
        if results.subjects.iter().all(|subject| subject.name != name) {
            results.subjects.push(profile);
        }
        drop(results);
        self.goes_on().then(prepare)?.map_err(|failure| self.omit(&name, failure)).ok()
    }

    pub fn omit(&self, subject: &str, failure: Failure) {
        self.list(subject, failure, false);
    }

    /// Takes samples in turns for the time that is left, and keeps their series.
    pub fn sample<'a>(&self, samplers: impl Iterator<Item = Sampler<'a>>) {
        let mut samplers = Vec::from_iter(samplers);
        let Self { part, cache, plan: Plan { samples, .. }, .. } = *self;
        let awaits_samples = matches!(part, Part::Starts | Part::Workloads) && samples.is_some();
        let limit = (!awaits_samples).then(|| self.time_left());
        let sampling = Sampling { part, cache, time: limit, samples: *samples };
        sampling.take_samples(&mut samplers, &mut |share| (self.go_on)(share));
        for (subject, series) in samplers.into_iter().map(Sampler::finish) {
            match series {
                Ok(series) if series.is_empty() && self.goes_on() => {
                    self.omit(&subject, Failure::new("the host was too busy to give a sample"));
                }
                Ok(series) => self.results.borrow_mut().series.extend(series),
                Err(failure) => self.list(&subject, failure, true),
            }
        }
    }

    fn list(&self, subject: &str, Failure(reason): Failure, broke_down: bool) {
        let mut results = self.results.borrow_mut();
        let profile = results.subjects.iter().find(|it| it.name == subject);
        let subject = profile.map_or(subject, |it| &it.label).to_owned();
        let part = match self.cache {
            Cache::Warm => self.part.to_string(),
            Cache::Cold => format!("{} (cold)", self.part),
        };
        // A subject that is absent is so for every workload.
        let reason = match self.workload.filter(|_| !reason.ends_with("is not installed")) {
            Some(workload) => format!("{workload}: {reason}"),
            None => reason,
        };
        let omission = Omission { subject, part, reason, broke_down };
        if !results.omitted.contains(&omission) {
            results.omitted.push(omission);
        }
    }
}
