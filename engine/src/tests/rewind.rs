//! A rewound VM is as fresh as a new one, whatever its last guest did.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use super::{PATIENCE, check, create, new_store, pool_of};
use crate::link::Link;
use crate::{Command, Options, Outcome, Pool, PoolOptions, Sandbox, kernel};
use thawbox_vm::{Hypervisor, State, Wait};

fn start(pool: &Pool) -> Sandbox {
    pool.start(Options::default().memory(128 << 20).cpus(2)).unwrap()
}

fn look(pool: &Pool, place: &str) -> (Outcome, Vec<u8>, bool) {
    let mut sandbox = start(pool);
    let report = sandbox.run(Command::new("look").arg(place).timeout(PATIENCE)).unwrap();
    (report.outcome, report.stdout, sandbox.restore().rewound)
}

/// Plants a trace in `place`, twice over. Each time it must show, and be gone from the next run.
#[track_caller]
fn leaves_no_trace(place: &str) {
    leaves_none_in(&pool_of(1), place);
}

#[track_caller]
fn leaves_none_in(pool: &Pool, place: &str) {
    let (outcome, clean, _) = look(pool, place);
    assert_eq!(outcome, Outcome::Exited(0));
    for _ in 0..2 {
        let mut plant = Command::new("plant");
        plant.arg(place).arg(if place == "host-written" { "SECRET42-" } else { "" }.repeat(9000));
        let planted = start(pool).run(&plant).unwrap();
        assert_eq!(planted.outcome, Outcome::Exited(0), "{:?}", planted.crash);
        assert_ne!(planted.stdout, clean, "nothing was planted in {place}");
        assert_eq!(look(pool, place), (outcome, clean.clone(), true), "{place}");
    }
    assert_eq!(pool.stats().started, 1);
}

#[test]
fn ram_is_put_back() {
    leaves_no_trace("ram");
}

#[test]
fn ram_that_was_added_is_taken_away() {
    leaves_no_trace("grown-ram");
}

#[test]
fn pages_that_the_host_wrote_are_put_back() {
    leaves_no_trace("host-written");
}

#[test]
fn the_disk_and_the_window_are_wiped() {
    let (_folder, store) = new_store();
    let pool = Pool::new(&create(&store, "probe"), PoolOptions::default().size(1));
    leaves_none_in(&pool.unwrap(), "disk");
}

#[test]
fn vector_registers_are_put_back() {
    leaves_no_trace("vectors");
}

#[test]
fn segment_selectors_reach_neither_the_next_run_nor_another_vm() {
    leaves_no_trace("selectors");
    start(&pool_of(1)).run(Command::new("plant").arg("selectors")).unwrap();
    assert_eq!(look(&pool_of(1), "selectors").1, b"0 0 0 0");
}

#[test]
fn debug_and_control_registers_are_put_back() {
    leaves_no_trace("debug");
    leaves_no_trace("control");
}

#[test]
fn changed_page_tables_steer_nothing() {
    leaves_no_trace("leaf-table");
    leaves_no_trace("upper-table");
    leaves_no_trace("freed-table");
    leaves_no_trace("home-changed-table");
    leaves_no_trace("home-mended-table");
}

#[test]
fn the_stub_needs_an_exit_only_if_the_first_page_tables_have_changed() {
    let pool = pool_of(1);
    let exits = |sandbox: &mut Sandbox| sandbox.owned().vm().counters().unwrap().exits;
    for (place, more) in [("vectors", 0), ("home-changed-table", 1), ("home-mended-table", 0)] {
        let mut sandbox = start(&pool);
        sandbox.run(Command::new("plant").arg(place)).unwrap();
        let before = exits(&mut sandbox);
        drop(sandbox);
        let mut sandbox = start(&pool);
        assert_eq!(exits(&mut sandbox), before + more, "{place}");
        check(&mut sandbox, "sh");
    }
}

#[test]
fn a_sandbox_that_runs_nothing_does_not_cut_a_rewind_short() {
    let pool = pool_of(1);
    let clean = look(&pool, "leaf-table").1;
    start(&pool).run(Command::new("plant").arg("leaf-table")).unwrap();
    (0..2).for_each(|_| drop(start(&pool)));
    assert_eq!(look(&pool, "leaf-table"), (Outcome::Exited(0), clean, true));
}

#[test]
fn a_request_arrives_whole_wherever_the_stub_was_held_up() {
    let (pool, mut random) = (pool_of(1), fastrand::Rng::with_seed(5));
    for microseconds in 0..400 {
        // Each run fills the stub's list with the words of the ring, where the next request goes too.
        let (mut sandbox, mut input) = (start(&pool), vec![0; 120_000]);
        input.fill_with(|| random.u8(1..));
        let until = Some(Instant::now() + Duration::from_micros(microseconds));
        sandbox.owned().vm().exchange(Wait { until, writable: &[] }, &mut [].into()).unwrap();
        let report = sandbox.run(Command::new("echo").arg(OsStr::from_bytes(&input))).unwrap();
        assert!(report.stdout == input, "after {microseconds} us: {:?}", report.crash);
    }
    assert_eq!(pool.stats().started, 1);
}

#[test]
fn the_stubs_list_tells_nothing_and_keeps_nothing() {
    let pool = pool_of(1);
    // A VM gets its stub at its first rewind.
    check(&mut start(&pool), "sh");
    assert_eq!(look(&pool, "stub-list").1, b"0");
    leaves_none_in(&pool, "stub-list");
}

#[test]
fn protection_keys_are_denied_or_put_back() {
    let report = start(&pool_of(1)).run(Command::new("look").arg("protection-keys")).unwrap();
    match report.crash {
        Some(crash) => assert!(crash.contains("exception 6"), "{crash}"),
        None => ["protection-keys", "second-protection-keys"].into_iter().for_each(leaves_no_trace),
    }
}

#[test]
fn a_changed_page_table_cannot_be_hidden_by_a_discard() {
    let pool = pool_of(1);
    let (outcome, clean, _) = look(&pool, "discarded-table");
    let planted = start(&pool).run(Command::new("plant").arg("discarded-table")).unwrap();
    assert!(planted.outcome == Outcome::Exited(0) && planted.stdout != clean, "{planted:?}");
    assert_eq!(look(&pool, "discarded-table"), (outcome, clean, false));
}

#[test]
fn model_specific_registers_are_denied_or_put_back() {
    let pool = pool_of(1);
    let denied = start(&pool).run(Command::new("plant").arg("msr")).unwrap();
    assert!(denied.crash.unwrap().contains("exception 13"));

    // Where ring 0 is emulated there may be no `swapgs`, and so no way to this one either.
    match look(&pool, "kernel-gs") {
        (Outcome::Crashed, ..) => assert!(!look(&pool, "msr").2, "a crashed VM served again"),
        _ => leaves_no_trace("kernel-gs"),
    }
}

#[test]
fn a_second_cpu_keeps_nothing_in_its_registers() {
    for kind in ["registers", "selectors", "vectors", "debug", "control"] {
        leaves_no_trace(&format!("second-{kind}"));
    }
    // As for the first CPU, there may be no `swapgs`.
    if look(&pool_of(1), "kernel-gs").0 != Outcome::Crashed {
        leaves_no_trace("second-kernel-gs");
    }
}

#[test]
fn a_second_cpu_keeps_no_translation() {
    for how in ["changed", "mended", "left", "upper"] {
        leaves_no_trace(&format!("second-{how}-table"));
    }
}

#[test]
fn what_a_second_cpu_wrote_is_put_back() {
    leaves_no_trace("second-ram");
    leaves_no_trace("second-grown-ram");
}

#[test]
fn a_second_cpu_is_left_off_with_nothing_to_come() {
    leaves_no_trace("second-unstarted");
    leaves_no_trace("second-wakes");
}

#[test]
fn a_second_cpu_is_counted_afresh() {
    let pool = pool_of(1);
    for _ in 0..3 {
        let mut sandbox = start(&pool);
        assert_eq!(sandbox.owned().vm().cpu_time(), Duration::ZERO);
        sandbox.run(Command::new("plant").arg("second-registers")).unwrap();
        assert!(sandbox.owned().vm().cpu_time() > Duration::ZERO);
    }
    assert_eq!(pool.stats().started, 1);
}

#[test]
fn a_second_cpu_that_fails_after_its_run_harms_no_other_run() {
    let pool = pool_of(1);
    check(&mut start(&pool), "second-rings-twice");
    assert_eq!(look(&pool, "second-registers"), (Outcome::Exited(0), b"0".into(), false));
}

#[test]
fn a_guest_that_meddles_with_the_stub_loses_its_vm() {
    for (place, outcome) in [("stub-tables", Outcome::Exited(0)), ("stub-code", Outcome::Crashed)] {
        let pool = pool_of(1);
        assert_eq!([look(&pool, place).2, look(&pool, place).2], [false, true]);
        assert_eq!(start(&pool).run(Command::new("plant").arg(place)).unwrap().outcome, outcome);
        assert!(!look(&pool, place).2);
    }
}

#[test]
fn each_run_has_its_own_entropy_and_clock() {
    let (pool, mut seen) = (pool_of(1), HashSet::new());
    for _ in 0..20 {
        let text = String::from_utf8(check(&mut start(&pool), "resume").stdout).unwrap();
        let (realtime, entropy) =
            (text.split(' ').next().unwrap(), text.split('[').nth(1).unwrap());
        assert!(seen.insert(realtime.to_owned()) && seen.insert(entropy.to_owned()), "{text}");
    }
    assert_eq!((pool.stats().started, pool.stats().rewound), (1, 20));
}

#[test]
fn any_order_of_runs_leaves_a_whole_vm() {
    let checks = ["syscalls", "exceptions", "vector-images", "translations", "strings"];
    let first = ["vectors", "debug", "control", "leaf-table", "upper-table", "home-changed-table"];
    let second = ["second-vectors", "second-debug", "second-mended-table", "second-upper-table"];
    let places = [&first[..], &second].concat();
    let (pool, mut random) = (pool_of(1), fastrand::Rng::with_seed(4));
    let clean = Vec::from_iter(places.iter().map(|place| look(&pool_of(1), place).1));
    for _ in 0..40 {
        match random.bool() {
            true => drop(check(&mut start(&pool), random.choice(checks).unwrap())),
            false => drop(start(&pool).run(Command::new("plant").args(random.choice(&places)))),
        }
        let index = random.usize(..places.len());
        assert_eq!(look(&pool, places[index]), (Outcome::Exited(0), clean[index].clone(), true));
    }
}

#[test]
fn a_saved_vcpu_that_would_leave_the_vector_registers_alone_is_refused() {
    let hypervisor = Hypervisor::get().unwrap();
    let unstarted = State::at_boot(hypervisor, &kernel::PROBE, 0).unwrap();
    let refusal = State::decode(&unstarted.encode(), hypervisor).unwrap_err();
    assert_eq!(refusal, "its saved vCPU is malformed");
}
