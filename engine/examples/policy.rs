//! A prefetch policy from outside the snapshotter, timed beside the built-in ones.
//!
//! `cargo run --release --example policy -- [TEMPLATE [CODE]]`
//!
//! Each sample opens the template anew, so that no restore finds pages that another has loaded.
//! The files stay in the page cache.

use std::error::Error;
use std::time::{Duration, Instant};

use thawbox::snapshotter::{Fault, FaultTrace, Lazy, OnDemand, Policy, Snapshot, WorkingSet};
use thawbox::{Command, Options, Outcome, Sandbox, Template};

const SAMPLES: usize = 11;
/// The code imports what the template's trial run did not, so the working set falls short.
const CODE: &str = "import json; print(json.dumps(sorted({'b', 'a'})))";

/// Prefetches the working set, and bets that where it fell short once it will again: each further
/// fault in a neighbourhood loads twice as much around it.
#[derive(Default)]
struct Widening {
    faults_near: Vec<u32>,
}

impl Widening {
    const NEIGHBOURHOOD: u32 = 256;
    const FIRST_WIDTH: u32 = 8;
}

impl Policy for Widening {
    fn at_start(&mut self, snapshot: &Snapshot) -> Vec<u32> {
        let pages = snapshot.len() / thawbox::snapshotter::PAGE_SIZE;
        self.faults_near = vec![0; pages.div_ceil(Self::NEIGHBOURHOOD as usize)];
        snapshot.working_set().to_vec()
    }

    fn on_fault(&mut self, fault: &Fault) -> Vec<u32> {
        let earlier = &mut self.faults_near[(fault.page / Self::NEIGHBOURHOOD) as usize];
        let width = (Self::FIRST_WIDTH << (*earlier).min(8)).min(Self::NEIGHBOURHOOD);
        *earlier += 1;
        (fault.page / width * width..).take(width as usize).collect()
    }
}

/// The time to the result, the number of faults, and the time that they took.
type Sample = (Duration, usize, Duration);
type Contender = (&'static str, fn() -> Lazy);

const CONTENDERS: [Contender; 3] = [
    ("on demand", || Lazy::new(OnDemand)),
    ("working set", || Lazy::new(WorkingSet::default())),
    ("widening", || Lazy::new(Widening::default())),
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let template = arguments.next().unwrap_or(Template::DEFAULT.into());
    let command = Command::code(arguments.next().unwrap_or(CODE.into()));

    let mut samples = CONTENDERS.map(|_| Vec::new());
    for _ in 0..SAMPLES {
        for ((_, lazy), samples) in CONTENDERS.iter().zip(&mut samples) {
            samples.push(sample(&Template::open(&template)?, lazy(), &command)?);
        }
    }
    println!("{:12}{:>12}{:>8}{:>12}", "policy", "result", "faults", "in faults");
    for ((name, _), mut samples) in CONTENDERS.into_iter().zip(samples) {
        samples.sort();
        let (time, faults, waited) = samples[SAMPLES / 2];
        println!("{name:12}{time:>12.1?}{faults:8}{waited:>12.1?}");
    }
    Ok(())
}

fn sample(template: &Template, lazy: Lazy, command: &Command) -> Result<Sample, Box<dyn Error>> {
    let (trace, options, started) =
        (FaultTrace::default(), Options::default().warm(true), Instant::now());
    let mut sandbox = Sandbox::start_lazily(template, options, lazy.trace(&trace))?;
    let report = sandbox.run(command)?;
    let (time, faults) = (started.elapsed(), trace.faults());
    if report.outcome != Outcome::Exited(0) {
        return Err(format!("the code failed: {}", String::from_utf8_lossy(&report.stderr)).into());
    }
    Ok((time, faults.len(), faults.iter().map(|fault| fault.latency).sum()))
}
