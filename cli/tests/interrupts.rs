//! Ctrl-C, other signals, and terminals.

mod support;

use std::fs::{self, File};
use std::io::Write;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};
use support::{Home, THAWBOX, expect, wait};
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

/// `thawbox run -it` with a new terminal, whose other end is returned.
fn start_on_terminal(arguments: &[&str]) -> (Child, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = File::from(pty::openpt(flags).unwrap());
    pty::unlockpt(&keyboard).unwrap();
    resize(&keyboard, 30, 100);
    let side = || pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    let mut command = Home::shared().program("setsid");
    command.args(["--ctty", THAWBOX, "run", "-it"]).args(arguments);
    (command.stdin(side()).stdout(side()).spawn().unwrap(), keyboard)
}

fn resize(terminal: &File, ws_row: u16, ws_col: u16) {
    termios::tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
}

fn is_cooked(terminal: &File) -> bool {
    termios::tcgetattr(terminal).unwrap().local_modes.contains(termios::LocalModes::ICANON)
}

#[test]
fn an_interactive_shell_has_job_control_and_a_size() {
    let (child, terminal) = start_on_terminal(&["--timeout", "60s"]);
    let prompt = "root@thawbox:/sandbox# ";
    let press = |keys: &str, reply: &str| {
        (&terminal).write_all(keys.as_bytes()).unwrap();
        expect(&mut &terminal, reply);
    };
    press("", prompt);
    assert!(!is_cooked(&terminal));
    press("stty size\r", "30 100");
    press("sh -c 'echo $((6 * 7)); exec sleep 600'\r", "42");
    press("\x1a", "Stopped");
    press("kill -9 %1; wait\r", prompt);
    press("sh -c 'echo $((6 * 8)); exec sleep 600'\r", "48");
    press("\x03", prompt);
    press("echo status $?\r", "status 130");
    resize(&terminal, 40, 120);
    press("until [ \"$(stty size)\" != '30 100' ]; do :; done; stty size\r", "40 120");
    press("exit 5\r", "exit");
    wait(child).status(5);
    assert!(is_cooked(&terminal));
}

#[test]
fn the_terminal_is_restored_when_thawbox_is_told_to_stop() {
    let (child, mut terminal) = start_on_terminal(&["sh", "-c", "echo ready; exec sleep 600"]);
    expect(&mut terminal, "ready");
    send(&child, Signal::TERM);
    wait(child).status(143);
    assert!(is_cooked(&terminal));
}
