//! The limits hold against a kernel that does all it can to pass them.

use std::os::fd::AsFd;
use std::time::Duration;
use std::{env, io, process, thread};

use super::{PATIENCE, check, heap, start};
use crate::{Command, Error, Options, Outcome, Output, RestoreMode, Stdio, Transfer};
use thawbox_vm::{log, rate};

const SHORT: Option<Duration> = Some(Duration::from_millis(100));

/// Checks that each way of never ending meets the timeout, of a command and then of a copy.
#[track_caller]
fn each_times_out(ways: &[&str]) {
    for how in ways {
        let mut sandbox = start(Options::default());
        heap::stays_small(how, || {
            let mut command = Command::new(how);
            let report = sandbox.run(command.timeout(SHORT).max_output(1000)).unwrap();
            assert_eq!(report.outcome, Outcome::Timeout, "{how}: {:?}", report.crash);
            assert!(report.stdout.len() <= 1000 && report.peak_memory <= 64 << 20);
            assert!(report.out_of_memory.len() <= 64 && report.unknown_syscalls.len() <= 64);
            let export = sandbox.export("/", Transfer::default().timeout(SHORT), |_, _| Ok(()));
            assert!(matches!(export, Err(Error::TimedOut(_))), "{how}: {export:?}");
        });
    }
}

#[test]
fn a_guest_that_never_answers_times_out() {
    each_times_out(&["spin", "spin-masked", "sleep-for-ever"]);
}

#[test]
fn a_flood_of_calls_times_out() {
    each_times_out(&["doorbell-flood", "idle-flood", "grow-flood", "alarm-flood", "log-flood"]);
}

#[test]
fn a_flood_of_packets_times_out() {
    each_times_out(&["output-flood", "empty-flood", "stray-flood", "notice-flood"]);
}

#[test]
fn cpu_time_is_limited_whoever_spends_it() {
    for how in ["spin-masked", "doorbell-flood", "notice-flood"] {
        let mut sandbox = start(Options::default());
        let before = thawbox_vm::thread_cpu_time();
        let report = sandbox.run(Command::new(how).cpu_time(SHORT)).unwrap();
        let spent = thawbox_vm::thread_cpu_time() - before;
        assert_eq!(report.outcome, Outcome::CpuTimeout, "{how}");
        assert!(Some(report.cpu_time) >= SHORT && report.cpu_time > spent * 3 / 4, "{how}");
    }
}

#[test]
fn packets_are_held_to_their_pace() {
    // The last ring's worth is not waited for.
    let (count, in_a_ring) = (40_000, (abi::ring::SIZE / abi::packet::Header::SIZE) as u32);
    let report = start(Options::default()).run(Command::new("chatter").arg(count.to_string()));
    let report = report.unwrap();
    assert_eq!(report.outcome, Outcome::Exited(0));
    assert!(report.wall_time >= (count - in_a_ring) * rate::INTERVAL - rate::BURST, "{report:?}");
}

/// The log is the process's standard error, so the test runs itself again to read it.
#[test]
fn a_flood_of_log_lines_is_cut_short() {
    const TRACE: &str = "THAWBOX_TRACE";
    if env::var_os(TRACE).is_some() {
        let report = start(Options::default()).run(Command::new("logs").arg("100"));
        return assert_eq!(report.unwrap().outcome, Outcome::Exited(0));
    }
    let mut again = process::Command::new(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap()]).env(TRACE, "1");
    let finished = again.output().unwrap();
    let text = String::from_utf8(finished.stderr).unwrap();
    assert!(finished.status.success(), "{}", String::from_utf8_lossy(&finished.stdout));
    let lines = text.lines().filter(|line| line.contains("guest: "));
    assert!((log::MAX_LOG / 2..log::MAX_LOG).contains(&lines.map(str::len).sum()));
    assert_eq!(text.matches("log is dropped").count(), 1);
}

#[test]
fn a_neighbour_runs_beside_a_spin_with_interrupts_off_and_can_cancel_it() {
    let mut sandbox = start(Options::default());
    let (handle, (mut reader, writer)) = (sandbox.handle(), io::pipe().unwrap());
    let spinning = thread::spawn(move || {
        let stdio = Stdio::default().stdout(Output::Fd(writer.as_fd()));
        sandbox.run_with(Command::new("spin-masked").timeout(PATIENCE), stdio)
    });
    io::Read::read_exact(&mut reader, &mut [0; 10]).unwrap();
    check(&mut start(Options::default()), "syscalls");
    handle.cancel();
    assert_eq!(spinning.join().unwrap().unwrap().outcome, Outcome::Cancelled);
}

#[test]
fn a_stalled_reader_cannot_be_buried() {
    let (_reader, writer) = io::pipe().unwrap();
    let stdio = Stdio::default().stdout(Output::Fd(writer.as_fd()));
    let report = start(Options::default()).run_with(&Command::new("output-flood"), stdio).unwrap();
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

#[test]
fn a_timeout_that_no_option_raises_names_none() {
    let report = start(Options::default()).run(Command::new("spin").timeout(SHORT)).unwrap();
    assert_eq!(
        report.explain(),
        "ran out of time; give it less to do, since the limit of 5m is fixed"
    );
}
