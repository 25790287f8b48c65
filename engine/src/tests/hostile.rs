//! The host, against a guest that is broken or hostile.

use std::os::fd::AsFd;
use std::time::Duration;

use super::start;
use crate::{Command, Error, Options, Outcome, Output, RestoreMode, Stdio, Transfer};

const SHORT: Option<Duration> = Some(Duration::from_millis(200));

#[test]
fn misbehaviour_is_a_crash_with_its_reason() {
    for (how, reason) in [
        ("panic", "on  [1mrequest (probe/src/hostile.rs:"),
        ("panic", "\n    at thawbox_probe::serve"),
        ("overflow", "its stack overflowed\n    at thawbox_probe::hostile::recurse"),
        ("fault", "page fault at 0xffff"),
        ("triple-fault", "the guest "),
        ("write-image", "wrote to 0x100000000"),
        ("write-past-limit", "where it has no RAM"),
        ("bad-counter", "corrupted the channel"),
        ("bad-text", "its kernel failed"),
        ("bad-message", "malformed message"),
        ("long-message", "too long"),
    ] {
        let mut sandbox = start(Options::default());
        let report = sandbox.run(&Command::new(how)).unwrap();
        assert_eq!(report.outcome, Outcome::Crashed, "{how}");
        assert!(report.crash.as_ref().unwrap().contains(reason), "{how}: {report:?}");
        assert!(how == "bad-counter" || report.stdout == b"last words", "{how}: {report:?}");
        assert!(matches!(sandbox.run(&Command::new("sh")), Err(Error::Crashed(_))));
    }
}

#[test]
fn limits_hold_without_the_guests_help() {
    for how in ["spin", "ring-for-ever", "grow-for-ever", "flood"] {
        let mut sandbox = start(Options::default());
        let report = sandbox.run(Command::new(how).timeout(SHORT).max_output(1000)).unwrap();
        assert_eq!(report.outcome, Outcome::Timeout, "{how}: {:?}", report.crash);
        assert!(report.stdout.len() <= 1000 && report.peak_memory <= 64 << 20);
        let export = sandbox.export("/", Transfer::default().timeout(SHORT), |_, _| Ok(()));
        assert!(matches!(export, Err(Error::TimedOut(_))), "{how}: {export:?}");
    }
    let report = start(Options::default()).run(Command::new("spin").cpu_time(SHORT)).unwrap();
    assert_eq!(report.outcome, Outcome::CpuTimeout);
    assert!(Some(report.cpu_time) >= SHORT);
}

#[test]
fn another_thread_can_cancel_a_spinning_guest() {
    let mut sandbox = start(Options::default());
    let handle = sandbox.handle();
    let running = std::thread::spawn(move || sandbox.run(Command::new("spin").timeout(None)));
    std::thread::sleep(Duration::from_millis(100));
    handle.cancel();
    assert_eq!(running.join().unwrap().unwrap().outcome, Outcome::Cancelled);
}

#[test]
fn a_stalled_reader_cannot_be_buried() {
    let (_reader, writer) = std::io::pipe().unwrap();
    let stdio = Stdio::default().stdout(Output::Fd(writer.as_fd()));
    let report = start(Options::default()).run_with(&Command::new("flood"), stdio).unwrap();
    assert!(report.crash.unwrap().contains("more than it had credit for"));
}

#[test]
fn the_thread_is_left_as_it_was() {
    let signals = || {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let is_wanted = |line: &&str| ["SigBlk", "SigPnd", "SigCgt"].contains(&&line[..6]);
        status.lines().filter(is_wanted).collect::<String>()
    };
    let mut sandbox = start(Options::default());
    let before = signals();
    sandbox.run(Command::new("spin").timeout(SHORT)).unwrap();
    assert_eq!(signals(), before);
}

#[test]
fn a_guest_that_is_stopped_before_it_has_booted_is_not_interrupted() {
    // The limit passes around the first instruction, and the kill then asks for attention.
    for micros in (20..1500).step_by(40) {
        let mut sandbox = start(Options::default().restore(RestoreMode::Boot));
        let limit = Some(Duration::from_micros(micros));
        let report = sandbox.run(Command::new("echo").timeout(limit)).unwrap();
        assert_eq!(report.crash, None, "after {micros} microseconds");
    }
}
