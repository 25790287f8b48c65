//! What this process and its workers hold, and whether that grows.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::io::Errno;
use rustix::process::Pid;

/// How much the resident memory of this process, or of its workers, may rise through a soak.
pub const MEMORY_SLACK: u64 = 16 << 20;
/// The same for their mappings of files, whose number follows how each VM was restored.
pub const MAPPING_SLACK: u64 = 8;
/// Until so many runs are over, the template's files are still being mapped page by page.
pub const WARM_UP: u64 = 2000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub descriptors: u64,
    pub threads: u64,
    /// Of files, memfds included.
    pub mappings: u64,
    /// In bytes, with a shared page divided among its mappings. Counted whole in each, the template's
    /// image would swing this by more than the slack, as the VMs that map it come and go.
    pub resident: u64,
    /// The part of that which is no file's.
    pub anonymous: u64,
}

/// This process's usage, and the sum of its workers'.
pub type Sample = [Usage; 2];

/// This process's children, whether they run or wait to be reaped.
pub fn workers() -> Vec<Pid> {
    assert!(fs::exists("/proc/thread-self/children").unwrap(), "the kernel lists no children");
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let text = String::from_iter(lists);
    text.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
}

/// Waits for the VMs that are being destroyed in the background: until the counts are as in the
/// `first` sample, or else until they stand still for a while.
pub fn at_rest(first: Option<Sample>) -> Sample {
    let counts = |sample: Sample| sample.map(|usage| (usage.descriptors, usage.threads));
    let quiet = Duration::from_millis(if first.is_some() { 3000 } else { 300 });
    let (mut last, mut since) = (sample(), Instant::now());
    while first.map(counts) != Some(counts(last)) && since.elapsed() < quiet {
        thread::sleep(Duration::from_millis(10));
        let now = sample();
        if counts(now) != counts(last) {
            since = Instant::now();
        }
        last = now;
    }
    last
}

/// Names what has grown through `samples`, each of which comes with the number of runs before it.
pub fn growth(samples: &[(u64, Sample)]) -> Vec<String> {
    let mut faults = Vec::new();
    for (index, whose) in ["this process", "the workers"].into_iter().enumerate() {
        let series = |since, figure: fn(Usage) -> u64| {
            Vec::from_iter(samples.iter().filter(|it| it.0 >= since).map(|it| figure(it.1[index])))
        };
        let mut check = |name, values: Vec<u64>, has_grown: fn(&[u64]) -> bool| {
            if !values.is_empty() && has_grown(&values) {
                faults.push(format!("the {name} of {whose} grew: {values:?}"));
            }
        };
        check("descriptors", series(0, |it| it.descriptors), passes_first);
        check("threads", series(0, |it| it.threads), passes_first);
        check("mappings", series(0, |it| it.mappings), trends_up::<MAPPING_SLACK>);
        check("anonymous memory", series(0, |it| it.anonymous), trends_up::<MEMORY_SLACK>);
        check("resident memory", series(WARM_UP, |it| it.resident), trends_up::<MEMORY_SLACK>);
    }
    faults
}

fn passes_first(counts: &[u64]) -> bool {
    counts.iter().any(|&count| count > counts[0])
}

fn trends_up<const SLACK: u64>(values: &[u64]) -> bool {
    let third = values.len().div_ceil(3);
    median(&values[values.len() - third..]) > median(&values[..third]) + SLACK
}

fn median(values: &[u64]) -> u64 {
    let mut values = values.to_vec();
    values.sort_unstable();
    values[values.len() / 2]
}

fn sample() -> Sample {
    [total([rustix::process::getpid()]), total(workers())]
}

fn total(processes: impl IntoIterator<Item = Pid>) -> Usage {
    let mut usage = Usage::default();
    for pid in processes {
        let read = |name| match fs::read_to_string(format!("/proc/{pid}/{name}")) {
            // A worker that waits to be reaped has no memory.
            Err(cause) if Errno::from_io_error(&cause) == Some(Errno::SRCH) => String::new(),
            text => text.unwrap(),
        };
        let status = read("status") + &read("smaps_rollup");
        let field = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            line.map_or(0, |text| text.trim_end_matches("kB").trim().parse::<u64>().unwrap())
        };
        usage.descriptors += fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64;
        usage.threads += field("Threads:");
        usage.mappings += read("maps").lines().filter(|line| line.contains('/')).count() as u64;
        usage.resident += field("Pss:") << 10;
        usage.anonymous += field("RssAnon:") << 10;
    }
    usage
}
