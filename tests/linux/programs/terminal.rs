//! `thawbox run -t`, as someone at a terminal uses it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use crate::support::{Home, THAWBOX, expect, finish, finish_with_input, run, wait};

const PROMPT: &str = "root@thawbox:/sandbox# ";

const FLAGS: OpenptFlags = OpenptFlags::RDWR.union(OpenptFlags::NOCTTY).union(OpenptFlags::CLOEXEC);

/// `thawbox run -it` on a new terminal of 30 rows and 100 columns.
struct Session {
    child: Child,
    terminal: File,
}

impl Session {
    fn start(arguments: &[&str]) -> Self {
        let terminal = open_terminal();
        resize(&terminal, 30, 100);
        let side = || pty::ioctl_tiocgptpeer(&terminal, FLAGS).unwrap();
        let mut command = Home::shared().program("setsid");
        command.args(["--ctty", THAWBOX, "run", "-it", "--timeout", "60s"]).args(arguments);
        Self { child: command.stdin(side()).stdout(side()).spawn().unwrap(), terminal }
    }

    /// Types `keys`, and waits until each of `replies` has been shown in turn.
    fn press(&self, keys: &str, replies: &[&str]) {
        (&self.terminal).write_all(keys.as_bytes()).unwrap();
        replies.iter().for_each(|reply| expect(&mut &self.terminal, reply));
    }

    /// Checks the exit status, and that the terminal is as it was found.
    fn ends_with(self, status: i32) {
        wait(self.child).status(status);
        assert!(is_cooked(&self.terminal));
    }
}

fn open_terminal() -> File {
    let terminal = File::from(pty::openpt(FLAGS).unwrap());
    pty::unlockpt(&terminal).unwrap();
    terminal
}

fn resize(terminal: &File, ws_row: u16, ws_col: u16) {
    termios::tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
}

fn is_cooked(terminal: &File) -> bool {
    termios::tcgetattr(terminal).unwrap().local_modes.contains(termios::LocalModes::ICANON)
}

#[test]
fn bash_interrupts_stops_and_continues_its_jobs() {
    let bash = Session::start(&[]);
    bash.press("", &[PROMPT]);
    assert!(!is_cooked(&bash.terminal));
    bash.press("sh -c 'echo $((6 * 7)); exec sleep 600'\r", &["42"]);
    bash.press("\x03", &["^C", PROMPT]);
    bash.press("echo status $?\r", &["status 130", PROMPT]);

    bash.press("(echo $((6 * 8)); exec sed -u s/ping/pong/) | cat\r", &["48"]);
    bash.press("pinn\x7fg\r", &["pinn\x08 \x08g\r\npong\r\n"]);
    bash.press("\x1a", &["^Z", "Stopped", PROMPT]);
    bash.press("bg; wait; jobs -l\r", &["Stopped (tty input)", PROMPT]);
    bash.press("fg\r", &["| cat\r\n"]);
    bash.press("ping\r", &["pong\r\n"]);
    bash.press("\x04", &[PROMPT]);
    bash.press("echo status $? jobs $(jobs | wc -l)\r", &["status 0 jobs 0", PROMPT]);
    bash.press("exit 5\r", &["exit"]);
    bash.ends_with(5);
}

#[test]
fn a_new_size_reaches_the_foreground() {
    let script = "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.01; done";
    let shell = Session::start(&["sh", "-c", script]);
    shell.press("", &["30 100"]);
    resize(&shell.terminal, 40, 120);
    shell.press("", &["40 120"]);
    shell.ends_with(0);
}

#[test]
fn the_python_prompt_has_history_completion_and_ctrl_c() {
    let python = Session::start(&["python3", "-q"]);
    python.press("", &[">>> "]);
    python.press("6 * 7\r", &["42\r\n", ">>> "]);
    python.press("\x1b[A\x7f9\r", &["54\r\n", ">>> "]);
    python.press("divm\t17, 5)\r", &["(3, 2)\r\n", ">>> "]);
    python.press("print(6 * 8); any(iter(lambda: 0, 1))\r", &["48\r\n"]);
    python.press("\x03", &["KeyboardInterrupt", ">>> "]);
    python.press("import getpass; getpass.getpass().upper()\r", &["Password: "]);
    python.press("secret\r", &["\r\n'SECRET'", ">>> "]);
    python.press("\x04", &[]);
    python.ends_with(0);
}

#[test]
fn a_program_can_put_a_shell_on_a_terminal_of_its_own() {
    let script = "import os, pty; exit(os.waitstatus_to_exitcode(pty.spawn('bash')))";
    let bash = Session::start(&["python3", "-c", script]);
    bash.press("", &[PROMPT]);
    bash.press("sh -c 'tty; exec sleep 600'\r", &["/dev/pts/1"]);
    bash.press("\x03", &[PROMPT]);
    bash.press("exit\r", &["exit"]);
    bash.ends_with(130);
}

#[test]
fn the_terminal_is_restored_when_thawbox_is_told_to_stop() {
    let shell = Session::start(&["sh", "-c", "echo ready; exec sleep 600"]);
    shell.press("", &["ready"]);
    kill_process(Pid::from_child(&shell.child), Signal::TERM).unwrap();
    shell.ends_with(143);
}

#[test]
fn piped_input_is_all_typed_and_then_ends() {
    let typed = |arguments: &[&str], input: &str| {
        let arguments = [&["run", "-t", "--timeout", "60s"], arguments].concat();
        finish_with_input(&mut Home::shared().command(&arguments), input.as_bytes())
    };
    assert!(typed(&[], "echo $((6 * 7)); (exit 3)\n").status(3).text().contains("42\r\n"));
    let input = "a line\n".repeat(50_000) + "unfinished";
    assert!(typed(&["wc", "-c"], &input).stdout().ends_with("350010\r\n"));
}

#[test]
fn all_output_arrives_even_through_a_reopened_terminal() {
    let script = "echo error >&2; exec <&- >&- 2>&-; sleep 0.05; seq 100000 > /dev/tty";
    let numbers: String = (1..=100_000).map(|number| format!("{number}\r\n")).collect();
    assert!(run(&["-t", "sh", "-c", script]).stdout() == format!("error\r\n{numbers}"));
}

#[test]
fn a_reader_that_leaves_hangs_up() {
    let arguments = ["run", "-t", "--timeout", "60s", "yes"];
    let mut child = Home::shared().command(&arguments).spawn().unwrap();
    expect(&mut child.stdout.take().unwrap(), "y\r\n");
    wait(child).status(129);
}

#[test]
fn a_terminal_that_is_never_read_does_not_defeat_the_timeout() {
    // Whether a write meets the end of the terminal's room depends on the lengths of the lines.
    for line in ["y", "", "a longer line"] {
        let terminal = open_terminal();
        let side = pty::ioctl_tiocgptpeer(&terminal, FLAGS).unwrap();
        let mut command = Home::shared().program("timeout");
        command.args(["-sKILL", "60", THAWBOX, "run", "--timeout", "500ms", "yes", line]);
        finish(command.stdout(side.try_clone().unwrap())).ends_with_complaint(124, "timed out");
        assert!(!rustix::fs::fcntl_getfl(side).unwrap().contains(rustix::fs::OFlags::NONBLOCK));
    }
}

#[test]
fn output_to_a_terminals_master_reaches_that_terminal() {
    let terminal = open_terminal();
    let mut side = File::from(pty::ioctl_tiocgptpeer(&terminal, FLAGS).unwrap());
    let mut command = Home::shared().command(&["run", "echo", "typed"]);
    finish(command.stdout(terminal.try_clone().unwrap())).status(0);
    (&terminal).write_all(b"end\n").unwrap();
    let mut first = [0; 4];
    side.read_exact(&mut first).unwrap();
    assert_eq!(&first, b"type");
}
