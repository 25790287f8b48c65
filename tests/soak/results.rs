//! A soak's figures and faults, and the page that shows them.

use std::fmt::{self, Display, Formatter};
use std::fs;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use thawbox::{RestoreMode, doctor};

use crate::jobs::Job;
use crate::places::{Place, Places};
use crate::usage::{self, MAPPING_SLACK, MEMORY_SLACK, Sample, WARM_UP};
use crate::{CALLERS, Run, Verdict};

const MAX_FAULTS_SHOWN: usize = 30;

/// Its size does not depend on the number of runs, or it would be a leak itself.
pub struct Results {
    pub faults: Vec<String>,
    seed: u64,
    started: Instant,
    time: Duration,
    skipped: Vec<RestoreMode>,
    /// The times of runs, in microseconds.
    by_job: Vec<(Job, Histogram<u64>)>,
    by_place: Vec<(Place, Histogram<u64>)>,
    bereaved: u64,
    /// Each with the number of runs before it.
    samples: Vec<(u64, Sample)>,
}

impl Results {
    pub fn new(seed: u64, places: &Places) -> Self {
        let times = || Histogram::new_with_max(3_600_000_000, 2).unwrap();
        Self {
            faults: Vec::new(),
            seed,
            started: Instant::now(),
            time: Duration::ZERO,
            skipped: places.skipped.clone(),
            by_job: Job::ALL.map(|(job, _)| (job, times())).into(),
            by_place: places.all.iter().map(|&(place, _)| (place, times())).collect(),
            bereaved: 0,
            samples: Vec::new(),
        }
    }

    pub fn first_sample(&self) -> Option<Sample> {
        self.samples.first().map(|&(_, sample)| sample)
    }

    /// Adds a round, and the sample after it.
    pub fn add(&mut self, runs: Vec<Run>, sample: Sample) {
        for Run { job, place, time, verdict } in runs {
            let of_job = self.by_job.iter_mut().filter(|it| it.0 == job).map(|it| &mut it.1);
            let of_place = self.by_place.iter_mut().filter(|it| it.0 == place).map(|it| &mut it.1);
            of_job.chain(of_place).for_each(|it| it.saturating_record(time.as_micros() as u64));
            match verdict {
                Verdict::Right => {}
                Verdict::Bereaved => self.bereaved += 1,
                Verdict::Wrong(what) => self.faults.push(what),
            }
        }
        self.samples.push((self.runs(), sample));
        println!("{} runs, {} faults", self.runs(), self.faults.len());
    }

    /// `workers` are those that are there after their pools have been dropped.
    pub fn finish(&mut self, workers: usize) {
        self.time = self.started.elapsed();
        self.faults.extend(usage::growth(&self.samples));
        self.faults
            .extend((workers > 0).then(|| format!("{workers} workers outlived their pools")));
    }

    fn runs(&self) -> u64 {
        self.by_job.iter().map(|(_, times)| times.len()).sum()
    }

    fn summary(&self, f: &mut Formatter) -> fmt::Result {
        let (runs, seconds, faults) = (self.runs(), self.time.as_secs(), self.faults.len());
        writeln!(f, "# Soak\n\n**{runs} runs in {seconds} s, with {faults} faults.**\n")?;
        for fault in self.faults.iter().take(MAX_FAULTS_SHOWN) {
            writeln!(f, "- {fault}\n")?;
        }
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
        let cpu = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let (cpu, kvm) = (cpu.map_or("unknown", |(_, name)| name), doctor::kvm().unwrap());
        let cores = std::thread::available_parallelism().unwrap();
        let build = if cfg!(debug_assertions) { "debug" } else { "release" };
        writeln!(
            f,
            "`make soak` writes this page. It ran on {cores} cores of {cpu}, with {kvm},\n\
             in a {build} build with the seed {seed}.\n\n\
             {CALLERS} threads start runs through the library. The seed picks each run's job, data and place.\n\
             Hostile jobs, those that fork onto every CPU and a tenth of the rest get little memory, and 1, 2, 4 or 8 CPUs.\n\
             A run is a fault unless its outcome and every byte of both its streams are as expected. The one\n\
             exception is a run that fails with `Error::Worker` while another kills its worker: {bereaved} did.\n\
             Times include starting, checking and dropping the sandbox, and are no benchmark.",
            seed = self.seed,
            bereaved = self.bereaved,
        )?;
        let skip = |mode| writeln!(f, "\nSKIPPED: this host cannot restore by `{mode}`.");
        self.skipped.iter().try_for_each(skip)
    }

    fn usage(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(
            f,
            "\n## Usage\n\n\
             Between rounds, the pools are cut down to eight VMs that have run nothing hostile, and `/proc` is\n\
             read. It is a fault if descriptors or threads ever pass their first count, or if a median is higher\n\
             in the last third of the samples than in the first: by over {MAPPING_SLACK} for mappings of files, or {} MiB for\n\
             memory. Resident memory is the proportional set size, which divides a shared page among its\n\
             mappings. It is judged only after {WARM_UP} runs.\n\n\
             | After runs | Descriptors | Threads | Mappings | Resident MiB (anonymous) \
             | Workers' descriptors | Workers' threads | Workers' mappings \
             | Workers' resident MiB (anonymous) |\n\
             |--:|--:|--:|--:|--:|--:|--:|--:|--:|",
            MEMORY_SLACK >> 20
        )?;
        for (runs, sample) in &self.samples {
            let [here, workers] = sample.map(|it| {
                let [all, own] =
                    [it.resident, it.anonymous].map(|it| it as f64 / f64::from(1 << 20));
                format!(
                    "{} | {} | {} | {all:.1} ({own:.1})",
                    it.descriptors, it.threads, it.mappings
                )
            });
            writeln!(f, "| {runs} | {here} | {workers} |")?;
        }
        Ok(())
    }
}

impl Display for Results {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.summary(f)?;
        table(f, "Job", self.by_job.iter().map(|(job, times)| (job.describe(), times)))?;
        table(f, "Place", self.by_place.iter().map(|(place, times)| (place, times)))?;
        self.usage(f)
    }
}

fn table<'a>(
    f: &mut Formatter,
    heading: &str,
    rows: impl Iterator<Item = (impl Display, &'a Histogram<u64>)>,
) -> fmt::Result {
    writeln!(f, "\n| {heading} | Runs | Median ms | Slowest ms |\n|---|--:|--:|--:|")?;
    for (name, times) in rows {
        let [median, most] = [0.5, 1.0].map(|it| times.value_at_quantile(it) as f64 / 1000.0);
        writeln!(f, "| {name} | {} | {median:.1} | {most:.0} |", times.len())?;
    }
    Ok(())
}
