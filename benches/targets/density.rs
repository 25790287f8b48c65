//! What a thousand live sandboxes cost.

use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use thawbox::{Command, Options, Pool, PoolOptions, Template};
use thawbox_benches::{SUM, or_in_trial, ours, profile_folder, template};
use thawbox_measure::free_memory;

use crate::table::{Amount, Samples, Table};

const EACH: u64 = 4 << 20;
/// How many starts stand for the first, and for the last.
const ENDS: usize = PoolOptions::VMS_PER_PROCESS;

pub fn density(table: &mut Table) {
    let count = or_in_trial(1000, 2 * ENDS);
    let work = "Each of 1,000 live sandboxes that ran `print(1+1)`";
    let template = template(Template::DEFAULT, |_| {});
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).expect("it may rise");
    let before = free_memory().expect("/proc is mounted");
    if before < 2 * EACH * count as u64 {
        return table.skip(work, "the host has too little free memory");
    }

    let options = PoolOptions::default().size(count).worker(profile_folder().join("thawbox"));
    let pool = Pool::new(&template, options).expect("a pool can be made");
    let start = |_| {
        let started = Instant::now();
        let sandbox = pool.start(Options::default().warm(true));
        let mut sandbox = sandbox.unwrap_or_else(|error| panic!("{error}"));
        ours::check(sandbox.run(&Command::code(SUM.0)), SUM.1);
        (sandbox, started.elapsed())
    };
    let (_sandboxes, times): (Vec<_>, Vec<Duration>) = (0..count).map(start).unzip();
    let each = before.saturating_sub(free_memory().expect("/proc is mounted")) / count as u64;

    table.compare((work, Amount::bytes(each)), ("the budget", Amount::bytes(EACH)), 1.0);
    let [first, last] = [0, count - ENDS].map(|from| Samples::of(times[from..][..ENDS].to_vec()));
    table.compare(("Starting and running the last of them", &last), ("the first", &first), 2.0);
}
