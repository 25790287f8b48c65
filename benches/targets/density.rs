//! What a thousand live sandboxes cost.

use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use thawbox::{Command, Options, Pool, PoolOptions, Template};
use thawbox_benches::{SUM, ours, profile_folder, template};

use crate::table::{Amount, Samples, Table};

const COUNT: usize = 1000;
const EACH: u64 = 4 << 20;
/// How many starts stand for the first, and for the last.
const ENDS: usize = PoolOptions::VMS_PER_PROCESS;

pub fn density(table: &mut Table) {
    let work = "Each of 1,000 live sandboxes that ran `print(1+1)`";
    let template = template(Template::DEFAULT, |_| {});
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).expect("it may rise");
    let before = available_memory();
    if before < 2 * EACH * COUNT as u64 {
        return table.skip(work, "the host has too little free memory");
    }

    let options = PoolOptions::default().size(COUNT).worker(profile_folder().join("thawbox"));
    let pool = Pool::new(&template, options).expect("a pool can be made");
    let start = |_| {
        let started = Instant::now();
        let sandbox = pool.start(Options::default().warm(true));
        let mut sandbox = sandbox.unwrap_or_else(|error| panic!("{error}"));
        ours::check(sandbox.run(&Command::code(SUM.0)), SUM.1);
        (sandbox, started.elapsed())
    };
    let (_sandboxes, times): (Vec<_>, Vec<Duration>) = (0..COUNT).map(start).unzip();
    let each = before.saturating_sub(available_memory()) / COUNT as u64;

    table.compare((work, Amount::bytes(each)), ("the budget", Amount::bytes(EACH)), 1.0);
    let [first, last] = [0, COUNT - ENDS].map(|from| Samples::of(times[from..][..ENDS].to_vec()));
    table.compare(("Starting and running the last of them", &last), ("the first", &first), 2.0);
}

/// It covers the host kernel's own structures, which no process is charged for.
fn available_memory() -> u64 {
    let text = std::fs::read_to_string("/proc/meminfo").expect("/proc is mounted");
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kibibytes = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<u64>().ok());
    kibibytes.expect("Linux reports it") << 10
}
