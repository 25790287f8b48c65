//! A hostile kernel gains nothing by a second CPU.

use std::time::Duration;

use super::{PATIENCE, check, create, heap, new_store, start};
use crate::{Command, Options, Outcome, Report, Sandbox};

const SHORT: Option<Duration> = Some(Duration::from_millis(200));

fn run(command: &Command) -> Report {
    start(Options::default().cpus(2)).run(command).unwrap()
}

#[test]
fn a_guest_that_misuses_a_cpu_is_a_crash() {
    for (how, reason) in [
        ("start-first", "may not have"),
        ("start-third", "may not have"),
        ("start-twice", "twice"),
        ("bad-launch", "impossible state"),
        ("second-idles", "went idle on a further CPU"),
        ("second-faults", "where it has no RAM"),
        ("second-overflows", "its stack overflowed\n    at thawbox_probe::hostile::recurse"),
        ("second-scribbles", "the guest "),
    ] {
        let crash = run(Command::new(how).timeout(PATIENCE)).crash;
        assert!(crash.as_ref().is_some_and(|crash| crash.contains(reason)), "{how}: {crash:?}");
    }
    let alone = start(Options::default()).run(Command::new("second-spins").timeout(PATIENCE));
    assert!(alone.unwrap().crash.unwrap().contains("may not have"));
}

#[test]
fn a_second_cpu_is_held_to_the_limits() {
    for how in ["second-spins", "second-floods", "second-refills"] {
        heap::stays_small(how, || {
            let Report { outcome, crash, .. } = run(Command::new(how).timeout(SHORT));
            assert_eq!(outcome, Outcome::Timeout, "{how}: {crash:?}");
        });
    }
    let report = run(Command::new("second-spins").timeout(PATIENCE).cpu_time(SHORT));
    assert_eq!(report.outcome, Outcome::CpuTimeout);
}

#[test]
fn no_cpu_runs_while_the_host_reads_the_window_or_between_commands() {
    let (_folder, store) = new_store();
    let sandbox = Sandbox::start_with(&create(&store, "probe"), Options::default().cpus(2));
    let mut sandbox = sandbox.unwrap();
    check(&mut sandbox, "race-window");
    let used = sandbox.owned().vm().cpu_time();
    std::thread::sleep(Duration::from_millis(300));
    check(&mut sandbox, "sh");
    assert!(sandbox.owned().vm().cpu_time() - used < Duration::from_millis(200));
}

#[test]
fn each_cpu_has_its_own_apic_id() {
    assert_eq!(String::from_utf8_lossy(&run(&Command::new("apic-ids")).stdout), "[[0, 0], [1, 1]]");
}
