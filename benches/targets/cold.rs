//! Restores from a cold disk, and how a snapshot's costs follow its size.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use thawbox::snapshotter::{PAGE_SIZE, Snapshot, probe};
use thawbox::{Command, Options, RestoreMode, Sandbox};
use thawbox_benches::ours::{self, Life};
use thawbox_benches::{DATA_FRAME, SUM, default_template, or_in_trial, pandas_template, store};
use thawbox_measure::page_cache::{self, folder_of};

use crate::table::{Amount, Samples, Table, interleave, scaled};

const TURNS: usize = 11;

/// `auto` beside the modes that a user could name instead.
pub fn auto(table: &mut Table) {
    let jobs = [("`print(1+1)`", SUM), ("The pandas sum", DATA_FRAME)];
    let names = [default_template, pandas_template].map(|open| open().name().to_owned());
    for ((work, (code, answer)), name) in jobs.into_iter().zip(names) {
        let work = format!("{work}, cold cache, `auto`, with teardown");
        if let Err(reason) = probe::userfaultfd().and(probe::io_uring()) {
            table.skip(&work, &reason.to_string());
            continue;
        }
        let cold = |mode| {
            evict(&name);
            open_and_run(&name, mode, &Command::code(code), answer).whole()
        };
        const MODES: [RestoreMode; 5] = {
            use RestoreMode::{Auto, Eager, Mmap, Prefetch, Uffd};
            [Auto, Eager, Mmap, Uffd, Prefetch]
        };
        let mut ways = MODES.map(|mode| move || cold(mode));
        let [auto, named @ ..] = interleave(4 * TURNS, 1, ways.each_mut().map(|way| way as _));
        let best = MODES[1..].iter().zip(&named).min_by_key(|(_, times)| times.median());
        let (mode, best) = best.expect("there are four");
        table.compare((&work, &auto), (&format!("the best named mode, `{mode}`"), best), 1.1);
    }
}

pub fn prefetch(table: &mut Table) {
    let work = "The pandas sum, cold cache, `prefetch`, until the result";
    if let Err(reason) = probe::userfaultfd().and(probe::io_uring()) {
        return table.skip(work, &reason.to_string());
    }
    let name = pandas_template().name().to_owned();
    let (name, code) = (name.as_str(), Command::code(DATA_FRAME.0));
    let start = |mode| open_and_run(name, mode, &code, DATA_FRAME.1).to_result;
    let cold = |mode| {
        evict(name);
        start(mode)
    };
    let [prefetch, uffd, mmap, eager, cached, read] = interleave(
        7,
        1,
        [
            &mut || cold(RestoreMode::Prefetch),
            &mut || cold(RestoreMode::Uffd),
            &mut || cold(RestoreMode::Mmap),
            &mut || cold(RestoreMode::Eager),
            &mut || best_of(5, || start(RestoreMode::Auto)),
            &mut || read_working_set(name),
        ],
    );
    table.compare((work, &prefetch), ("`uffd`", &uffd), 0.25);
    table.compare(("The same", &prefetch), ("`mmap`", &mmap), 1.0);
    table.compare(("The same", &prefetch), ("`eager`", &eager), 1.0);
    let (cached, read) = (cached.median(), read.median());
    let floor =
        format!("a cached start ({cached:.1?}) plus a read of the working set ({read:.1?})");
    table.compare(("The same", &prefetch), (&floor, cached + read), 1.5);
}

pub fn sizes(table: &mut Table) {
    let holding = |mebibytes: u64| {
        // While it is open its image is mapped, and so cannot leave the page cache.
        let default = default_template();
        let mut sandbox = Sandbox::start_with(&default, Options::default().memory(2 << 30))
            .expect("a sandbox starts");
        write_noise(&mut sandbox, "data", mebibytes);
        sandbox
    };
    let save = |sandbox: &mut Sandbox, name| {
        let started = Instant::now();
        sandbox.snapshot(&store(), name).expect("a sandbox can be saved");
        started.elapsed()
    };

    save(&mut holding(1), "small");
    save(&mut holding(or_in_trial(1025, 2)), "large");
    let cold = |name| {
        evict(name);
        open_and_run(name, RestoreMode::Auto, &Command::new("true"), "").to_result
    };
    let [large, small] = interleave(2 * TURNS, 1, [&mut || cold("large"), &mut || cold("small")]);
    let work = "`true`, cold disk, 1 GiB more of untouched data";
    table.compare((work, &large), ("without it", &small), 1.25);

    let (mut full, mut layer, mut bytes) = (Vec::new(), Vec::new(), 0);
    for _ in 0..scaled(3) {
        let mut sandbox = holding(or_in_trial(256, 2));
        full.push(save(&mut sandbox, "full"));
        write_noise(&mut sandbox, "more", 1);
        layer.push(save(&mut sandbox, "layer"));
        bytes = snapshot_of("layer", "live").summary().expect("it is whole").own_bytes;
        // Or the next sample would include freeing them.
        remove(["full", "layer"]);
    }
    let (work, full, layer) =
        ("A layer over 1 MiB of changes", Samples::of(full), Samples::of(layer));
    table.compare((work, &layer), ("a snapshot of 256 MiB", &full), 0.1);
    table.compare(("Its size", Amount::bytes(bytes)), ("the changes", Amount::bytes(1 << 20)), 2.0);
    remove(["small", "large"]);
}

fn evict(template: &str) {
    page_cache::evict(&folder_of(&store(), template)).unwrap_or_else(|cause| panic!("{cause}"));
}

fn remove(templates: [&str; 2]) {
    for name in templates {
        store().remove(name).expect("a template can be removed");
    }
}

/// The first starts after a cold one still wait for the disk.
fn best_of(tries: usize, start: impl Fn() -> Duration) -> Duration {
    (0..tries).map(|_| start()).min().expect("it is tried at least once")
}

/// From before the template is opened. Closing it is part of the teardown.
fn open_and_run(name: &str, mode: RestoreMode, command: &Command, expected: &str) -> Life {
    let started = Instant::now();
    let template = store().open(name, &mut |_| {}).expect("the template was built");
    let opening = started.elapsed();
    let life = ours::in_new_vm(&template, Options::default().restore(mode), command, expected);
    let closing = Instant::now();
    drop(template);
    Life { to_result: opening + life.to_result, teardown: life.teardown + closing.elapsed() }
}

/// One direct read of as many bytes as the working set has, from where it is stored.
fn read_working_set(name: &str) -> Duration {
    let len = snapshot_of(name, "warm").working_set().len() * PAGE_SIZE;
    let mut buffer = vec![1; len + PAGE_SIZE];
    let aligned = buffer.as_ptr().align_offset(PAGE_SIZE);
    evict(name);
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path_of(name, "warm"));
    let mut file = file.expect("the store's file system has direct I/O");
    let started = Instant::now();
    file.read_exact(&mut buffer[aligned..][..len]).expect("the working set is in the file");
    started.elapsed()
}

fn write_noise(sandbox: &mut Sandbox, file: &str, mebibytes: u64) {
    let script = format!("head -c {mebibytes}M /dev/urandom >{file}");
    ours::check(sandbox.run(Command::new("sh").args(["-c", &script])), "");
}

fn snapshot_of(template: &str, kind: &str) -> Snapshot {
    Snapshot::open(path_of(template, kind)).expect("the snapshot is whole")
}

fn path_of(template: &str, kind: &str) -> PathBuf {
    let is_it = |name: &str| name.starts_with(kind) && name.ends_with(".snap");
    let files = folder_of(&store(), template).read_dir().expect("the template was built");
    let found = (files.map(|entry| entry.expect("it can be listed").path()))
        .find(|path| path.file_name().is_some_and(|it| is_it(&it.to_string_lossy())));
    found.expect("the template has such a snapshot")
}
