//! What many sandboxes at once cost, in time and in memory.

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use thawbox::{Command, Options, Pool, PoolOptions, Sandbox, Template, WorkerGroup, Workers};
use thawbox_benches::{
    PYTHON, SUM, default_template, or_in_trial, ours, peers, profile_folder, store,
};
use thawbox_measure::{free_memory, settled_free_memory};

use crate::table::{Amount, Samples, Table, interleave, scaled};

/// The argument that has this program run [`hold`].
pub const HOLD: &str = "--hold";
/// Few enough that none has to share its pages for lack of the process's allowance.
const HELD: u64 = 12;
const EACH: u64 = 4 << 20;
/// How many starts stand for the first, and for the last.
const ENDS: usize = PoolOptions::VMS_PER_PROCESS;

pub fn burst(table: &mut Table) {
    let (template, code) = (default_template(), Command::code(SUM.0));
    allow_many_files();
    let [ours, theirs] = interleave(
        5,
        1,
        [
            &mut || at_once(|| _ = ours::in_new_vm(&template, Options::default(), &code, SUM.1)),
            &mut || at_once(|| _ = peers::time(&mut peers::process(PYTHON, &["-c", SUM.0]), SUM.1)),
        ],
    );
    let work = "A burst of 100 new VMs, p50, with teardown";
    table.compare((work, &ours), ("100 of `python3 -c`", &theirs), 0.5);
}

/// Has each of a hundred threads `run` once. Returns the median time from when all were due.
fn at_once(run: impl Fn() + Sync) -> Duration {
    let due = OnceLock::<Instant>::new();
    let call = || {
        let due = due.wait();
        run();
        due.elapsed()
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..or_in_trial(100, 3)).map(|_| scope.spawn(call)));
        due.get_or_init(Instant::now);
        Samples::of(threads.into_iter().map(|it| it.join().expect("each run succeeds"))).median()
    })
}

/// Each sample has a process of its own, which has no memory left over from other sandboxes.
pub fn memory(table: &mut Table) {
    drop(default_template());
    let mut holder = std::process::Command::new(std::env::current_exe().expect("it has a path"));
    holder.arg(HOLD);
    let sample = |_| peers::output(&mut holder).trim().parse().expect("it prints a number");
    let mut samples: Vec<u64> = (0..scaled(7)).map(sample).collect();
    samples.sort_unstable();
    table.compare(
        ("Memory of a new VM that ran `print(1+1)`", Amount::bytes(samples[samples.len() / 2])),
        ("the budget", Amount::bytes(5 << 20)),
        1.0,
    );
}

/// Prints the fall in the host's free memory for each further new VM.
pub fn hold() {
    let template = store().open(Template::DEFAULT, &mut |_| {}).expect("it was built");
    let start = |_| {
        let sandbox = Sandbox::start_with(&template, Options::default().warm(true));
        let mut sandbox = sandbox.unwrap_or_else(|error| panic!("{error}"));
        ours::check(sandbox.run(&Command::code(SUM.0)), SUM.1);
        sandbox
    };
    let free = || settled_free_memory().expect("/proc is mounted");
    let (_first, before) = (start(0), free());
    let _further = Vec::from_iter((0..HELD).map(start));
    println!("{}", before.saturating_sub(free()) / HELD);
}

pub fn returned(table: &mut Table) {
    let group = WorkerGroup::default();
    let workers = Workers::in_group(profile_folder().join("thawbox"), &group);
    let shared = Sandbox::start(&default_template().in_workers(&workers)).and_then(Sandbox::share);
    let mut view = shared.unwrap_or_else(|error| panic!("{error}")).open();
    let mut run = |line| ours::check(view.run(Command::new("sh").args(["-c", line])), "");
    run("while sleep 0.2; do :; done >/dev/null 2>&1 &");
    let before = group.memory();
    run(or_in_trial("python3 -c 'b\"x\" * (800 << 20)'", "true"));
    thread::sleep(Duration::from_secs(or_in_trial(5, 0)));
    table.compare(
        (
            "Memory still held 5 s after using 800 MiB",
            Amount::bytes(group.memory().saturating_sub(before)),
        ),
        ("the budget", Amount::bytes(32 << 20)),
        1.0,
    );
}

fn allow_many_files() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).expect("it may rise");
}

pub fn density(table: &mut Table) {
    let count = or_in_trial(1000, 2 * ENDS);
    let work = "Each of 1,000 live sandboxes that ran `print(1+1)`";
    let template = default_template();
    allow_many_files();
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
