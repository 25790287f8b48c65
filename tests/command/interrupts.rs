//! Ctrl-C and other signals.

use std::fs;
use std::process::Child;
use std::time::{Duration, Instant};

use crate::support::{Home, expect, wait};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Starts a script, and waits until it has printed `ready`.
fn start(options: &[&str], script: &str) -> Child {
    let arguments = [&["run", "--timeout", "60s"], options, &["bash", "-c", script]].concat();
    let mut child = Home::shared().command(&arguments).spawn().unwrap();
    expect(child.stdout.as_mut().unwrap(), "ready\n");
    child
}

fn send(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

#[test]
fn a_signal_reaches_the_command() {
    let child = start(&[], "trap 'echo caught; exit 3' INT; echo ready; while :; do :; done");
    send(&child, Signal::INT);
    assert_eq!(wait(child).status(3).text(), "caught\n");

    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let child = start(&[], "echo ready; exec sleep 600");
        send(&child, signal);
        assert_eq!(wait(child).status(status).stderr(), "");
    }
}

#[test]
fn a_command_that_ignores_it_is_killed_and_its_work_saved() {
    let folder = TempDir::new().unwrap();
    let copy = format!("work:{}", folder.path().display());
    let child =
        start(&["--copy-out", &copy], "trap '' INT; echo saved > work; echo ready; sleep 600");
    send(&child, Signal::INT);
    wait(child).complains(130, &["interrupted"]);
    assert_eq!(fs::read(folder.path().join("work")).unwrap(), b"saved\n");
}

#[test]
fn a_second_signal_is_not_passed_on() {
    let mut child = start(&[], "trap 'echo caught' INT; echo ready; while :; do :; done");
    send(&child, Signal::INT);
    expect(child.stdout.as_mut().unwrap(), "caught\n");
    send(&child, Signal::INT);
    assert_eq!(wait(child).status(130).text(), "");
}

/// Waits without reading any of its output.
fn status_unread(mut child: Child) -> Option<i32> {
    let started = Instant::now();
    while child.try_wait().unwrap().is_none() && started.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill().and_then(|()| child.wait()).unwrap().code()
}

#[test]
fn a_signal_ends_a_result_that_nobody_reads() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut child =
            Home::shared().command(&["run", "--json", "seq", "100000"]).spawn().unwrap();
        expect(child.stdout.as_mut().unwrap(), "{");
        send(&child, signal);
        assert_eq!(status_unread(child), Some(status));
    }
}

#[test]
fn one_signal_is_enough_when_the_last_message_cannot_be_written() {
    let (_reader, mut full) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&full, true).unwrap();
    while std::io::Write::write(&mut full, b"x").is_ok() {}
    rustix::io::ioctl_fionbio(&full, false).unwrap();

    let script = "trap '' TERM; echo ready; sleep 600";
    let mut command = Home::shared().command(&["run", "bash", "-c", script]);
    let mut child = command.stderr(full).spawn().unwrap();
    expect(child.stdout.as_mut().unwrap(), "ready\n");
    send(&child, Signal::TERM);
    assert_eq!(status_unread(child), Some(143));
}
