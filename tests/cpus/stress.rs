//! Seeded races among threads. `ROUNDS=N` makes each N times as long, with further seeds.

use std::fs;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::PATIENCE;
use crate::support::{finish, prepare, run};

/// The folder with the program.
pub static BUILT: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("races.c"), include_str!("races.c")).unwrap();
    let built = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("races");
    prepare(&folder, "cc -O1 -Wall -Werror -pthread races.c -o races");
    fs::rename(folder.path().join("races"), &built).unwrap();
    built
});

/// Runs a race on Linux, which proves it, and then with 2, 4 and 8 CPUs.
#[track_caller]
fn holds(race: &str) {
    assert_eq!(finish(std::process::Command::new(&*BUILT).args([race, "0"])).stdout(), "held\n");
    holds_in_guest(race);
}

#[track_caller]
fn holds_in_guest(race: &str) {
    let copy = format!("--copy-in={}:/races", BUILT.display());
    let rounds = std::env::var("ROUNDS").map_or(1, |it| it.parse().unwrap());
    for (seed, cpus) in ["2", "4", "8"].repeat(rounds).into_iter().enumerate() {
        let seed = seed.to_string();
        let finished = run(&[&copy, "--cpus", cpus, "--timeout", PATIENCE, "/races", race, &seed]);
        assert_eq!(finished.stdout(), "held\n", "{cpus} CPUs, seed {seed}");
    }
}

#[test]
fn locks_exclude_and_no_wake_up_is_lost() {
    holds("locks");
}

#[test]
fn signals_reach_threads_that_run_elsewhere() {
    holds("signals");
}

#[test]
fn a_fork_copies_one_moment_and_an_exec_ends_every_thread() {
    holds("forks");
    holds("execs");
}

#[test]
fn no_cpu_keeps_a_stale_translation() {
    holds("protection");
    holds("remapping");
}

#[test]
fn a_barrier_reaches_every_cpu() {
    holds("barriers");
}

#[test]
fn a_thread_keeps_its_registers_wherever_it_runs() {
    holds("registers");
}

#[test]
fn a_stopped_process_stands_still() {
    holds("stops");
}

/// Where Linux puts a core is the host's choice, so this is not tried there.
#[test]
fn a_core_has_the_registers_of_a_thread_on_another_cpu() {
    holds_in_guest("cores");
}
