//! One benchmark from start to end.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tempfile::TempDir;

use crate::job::Job;
use crate::parts::schedule;
use crate::session::Session;
use crate::workloads::Workload;
use crate::{Cache, Error, Host, Part, Plan, Result, Results, Work};

/// How far a benchmark is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The part that is running.
    pub part: Part,
    /// Its cache.
    pub cache: Cache,
    /// The share of the whole that is done, from 0 to 1.
    pub done: f64,
}

/// Runs a benchmark. Once `stop` is set it ends soon, with what it has.
///
/// A cold cache needs the template to be open nowhere else, in this process or another.
pub fn run(plan: &Plan, stop: &AtomicBool, progress: &mut dyn FnMut(Progress)) -> Result<Results> {
    plan.check()?;
    let host = Host::here()?;
    crate::transient::remove_abandoned(&plan.store);
    let job = Job::of(plan, &plan.store.open(&plan.template, &mut |_| {})?, stop)?;
    let scratch = TempDir::with_prefix("thawbox-bench-");
    let scratch = scratch.map_err(Error::file("make a folder in", &std::env::temp_dir()))?;
    let results = RefCell::new(Results {
        version: Results::VERSION,
        host,
        template: plan.template.clone(),
        work: if plan.runs_the_work() { job.describe() } else { String::new() },
        inputs: plan.inputs.describe(),
        was_interrupted: false,
        subjects: Vec::new(),
        series: Vec::new(),
        omitted: Vec::new(),
    });

    let (steps, peers) = (schedule(plan), plan.chosen_peers()?);
    let mut left: f64 = steps.iter().map(|step| step.weight).sum();
    let (all, end, progress) = (left, Instant::now() + plan.duration, RefCell::new(progress));
    for step in steps.iter().take_while(|_| !stop.load(Ordering::Relaxed)) {
        let (part, cache, before) = (step.part, step.cache, all - left);
        let go_on = |share: f64| {
            let done = (before + share.min(1.0) * step.weight) / all;
            progress.borrow_mut()(Progress { part, cache, done });
            !stop.load(Ordering::Relaxed)
        };
        // A step that overran takes from the later ones, but leaves each half of its share.
        let rest = end.saturating_duration_since(Instant::now()).mul_f64(step.weight / left);
        let time = rest.max(plan.duration.mul_f64(step.weight / all / 2.0));
        (step.run)(&Session {
            plan,
            job: &job,
            part,
            cache,
            time,
            scratch: scratch.path(),
            workload: None,
            started: Instant::now(),
            peers: &peers,
            results: &results,
            go_on: &go_on,
        });
        left -= step.weight;
    }

    let mut results = results.into_inner();
    results.was_interrupted = stop.load(Ordering::Relaxed);
    Ok(results)
}

impl Plan {
    /// Refuses numbers that are out of range, peers that are unknown, and a plan with no part.
    pub fn check(&self) -> Result<()> {
        let ranges = [
            ("--samples", &Vec::from_iter(self.samples.map(|it| it as u64)), Self::MOST_SAMPLES),
            ("--burst", &vec![self.burst as u64], Self::MOST_AT_ONCE),
            ("--rate", &vec![self.rate.into()], Self::MOST_SAMPLES),
            ("--live", &self.live, Self::MOST_AT_ONCE),
            ("--working-sets", &self.working_sets, Self::LARGEST_WORKING_SET),
            ("--changes", &self.changes, Self::LARGEST_WORKING_SET),
            ("--pause", &vec![self.pause.as_secs().max(1)], 60),
            ("--duration", &vec![self.duration.as_secs().max(1)], 7 * 86_400),
            ("--timeout", &vec![self.timeout.as_secs().max(1)], 7 * 86_400),
        ];
        for (flag, values, most) in ranges {
            if let Some(value) = values.iter().find(|value| !(1..=most).contains(value)) {
                return Err(Error::InvalidInput(format!(
                    "{flag} is from 1 to {most}, not {value}"
                )));
            }
        }
        if matches!(&self.work, Some(Work::Command(argv)) if argv.is_empty()) {
            return Err(Error::InvalidInput("the command is empty".into()));
        }
        let known = Vec::from_iter(Workload::all().into_iter().map(|it| it.name));
        if let Some(name) = self.workloads.iter().flatten().find(|name| !known.contains(name)) {
            let known = known.join(", ");
            return Err(Error::InvalidInput(format!("unknown workload {name:?}; use {known}")));
        }
        if self.workloads.is_some() && !self.chosen_parts().contains(&Part::Workloads) {
            return Err(Error::InvalidInput("--workloads needs workloads among --parts".into()));
        }
        if schedule(self).is_empty() {
            let reason = "only the parts starts and working-set have a cold cache";
            return Err(Error::InvalidInput(reason.into()));
        }
        self.chosen_peers().map(drop)
    }
}
