//! What saving, rewinding and faulting cost, by the pages involved.

use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use thawbox::snapshotter::{Memory, Mode, PAGE_SIZE, Snapshot};
use thawbox::{Command, Options, RestoreMode, Template};
use thawbox_benches::{or_in_trial, ours, profile_folder, store};
use thawbox_measure::{Changes, Failure, Way};

use crate::measure;

/// The pages that a run writes, besides those that it would anyway.
const DIRTIED: [usize; 4] = [0, 256, 1024, 4096];
/// The mebibytes that a sandbox has changed since its last checkpoint.
const CHANGED: &[u64] = &[0, 1, 8, 64];
const FAULTS: usize = 1024;

/// The same steps as the parts of `thawbox bench` with these names.
pub fn changes(criterion: &mut Criterion, template: &Template) {
    let (store, new_vm) = (store(), Way::NewVm(RestoreMode::Auto));
    let mut each = |name, ways: &[Way], step: fn(&Changes) -> Result<Duration, Failure>| {
        let mut group = criterion.benchmark_group(name);
        for &way in ways {
            for &mebibytes in or_in_trial(CHANGED, &[1]) {
                let changes = Changes::new(&store, template, way, mebibytes << 20);
                let changes = changes.unwrap_or_else(|failure| panic!("{failure}"));
                measure(&mut group, &format!("{}, {mebibytes} MiB", way.name()), || {
                    step(&changes).unwrap_or_else(|failure| panic!("{failure}"))
                });
            }
        }
    };
    each("checkpoint", &[new_vm], |changes| changes.checkpoint());
    each("fork", &[new_vm], |changes| changes.fork());
    each("rollback", &[new_vm, Way::Pool], |changes| changes.rollback());
}

pub fn rewind(criterion: &mut Criterion, template: &Template) {
    let mut group = criterion.benchmark_group("rewind");
    for pages in DIRTIED {
        let pool = ours::pool_of_one(template);
        let code = Command::code(format!("print(len(b'x' * {PAGE_SIZE} * {pages}))"));
        let answer = format!("{}\n", pages * PAGE_SIZE);
        measure(&mut group, &format!("{pages} pages"), || {
            let mut sandbox = pool.start(Options::default().warm(true)).expect("a sandbox starts");
            ours::check(sandbox.run(&code), &answer);
            sandbox.teardown()
        });
        assert!(pool.stats().started <= 1, "the VM was replaced, and not rewound");
    }
}

/// A first touch of each page, in a scattered order, by a thread and not a vCPU.
pub fn fault_service(criterion: &mut Criterion) {
    let folder = tempfile::tempdir_in(profile_folder()).expect("Cargo's folder is writable");
    let path = folder.path().join("pages.snap");
    let pages = (0..FAULTS as u64).map(|page| (page + 1).to_le_bytes().repeat(PAGE_SIZE / 8));
    Snapshot::create(&path, &Vec::from_iter(pages).concat(), b"", &[]).expect("it can be written");
    let open = || Snapshot::open(&path).expect("it was written");

    let mut group = criterion.benchmark_group("fault_service");
    group.throughput(Throughput::Elements(FAULTS as u64));
    for mode in [Mode::Mmap, Mode::Uffd, Mode::Prefetch] {
        let (shared, restore) = (open(), |it: &Snapshot| it.restore(mode).expect("it did before"));
        if let Err(error) = shared.restore(mode) {
            eprintln!("SKIPPED {mode}: {error}");
            continue;
        }
        // A snapshot that was just opened has nothing in its memfd.
        measure(&mut group, &format!("{mode}, first"), || touch_all(&restore(&open())));
        measure(&mut group, &format!("{mode}, again"), || touch_all(&restore(&shared)));
    }
}

#[allow(unsafe_code, reason = "restored memory is reached by pointer")]
fn touch_all(memory: &Memory) -> Duration {
    assert_eq!(memory.len(), FAULTS * PAGE_SIZE);
    let started = Instant::now();
    for page in (0..FAULTS).map(|step| step * 389 % FAULTS) {
        // SAFETY: the page is in the mapping, which nothing else uses.
        let word = unsafe { memory.as_ptr().add(page * PAGE_SIZE).cast::<u64>().read_volatile() };
        assert_eq!(word, page as u64 + 1);
    }
    started.elapsed()
}
