//! Output that passes through a process which outlives the command.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use thawbox::{Command, Options, Output, Stdio};

use super::{printed, start};
use crate::support::{Home, bash, finish_with_input, run};

const TEE: &str = "exec > >(tee log); echo hello";

#[test]
fn helpers_finish_their_work() {
    for script in [
        TEE,
        "exec > >(sort | tr j h) 2>&-; echo jello",
        "exec > >(exec python3 -c 'import os; os.setsid(); print(input())'); echo hello",
        "exec > >(cat); sleep 600 & echo hello",
        "exec > >(read line; sleep 0.02; echo $line); echo hello",
        "mkfifo pipe; cat pipe & echo hello >pipe",
    ] {
        assert_eq!(bash(script).stdout(), "hello\n", "{script}");
    }
    assert_eq!(bash("exec 2> >(cat >&2); echo hello >&2; exit 3").status(3).stderr(), "hello\n");
    assert_eq!(run(&["--tty", "bash", "-c", TEE]).stdout(), "hello\r\n");
}

#[test]
fn so_they_do_in_a_batch_and_under_eval() {
    let code = "import os; os.dup2((cat := os.popen('cat', 'w')).fileno(), 1); print('hello')
import sys; sys.stdout.flush(); os._exit(0)";
    let lines = format!("{}\n{}\n", json!({"command": ["bash", "-c", TEE]}), json!({"code": code}));
    let results = finish_with_input(&mut Home::shared().command(&["batch"]), lines.as_bytes());
    let stdout = |line| serde_json::from_str::<Value>(line).unwrap()["stdout"].clone();
    assert_eq!(Vec::from_iter(results.stdout().lines().map(stdout)), ["hello\n"; 2]);
}

#[test]
fn what_stays_in_the_background_does_not_hold_the_command_up() {
    let mut sandbox = start(Options::default());
    for script in ["sleep 6000 &", "while :; do :; done &", "echo | (while :; do :; done) &"] {
        assert_eq!(printed(&mut sandbox, &format!("{script} echo hi; echo $! >pid")), "hi\n");
        printed(&mut sandbox, "kill $(cat pid)");
    }
    // Until the shell's last word, `yes` writes for as long as it happens to be scheduled.
    let flooded = bash("yes & echo hi");
    assert!(flooded.stdout().split_once("hi").unwrap().1.len() < 2 << 20);
}

#[test]
fn a_limit_that_only_the_background_reaches_is_no_timeout() {
    let limited = |script| run(&["--cpu-time", "250ms", "bash", "-c", script]);
    assert_eq!(limited("while :; do :; done & echo hi").stdout(), "hi\n");
    limited("while :; do :; done & exit 3").status(3);
    limited("while :; do :; done & wait").status(124);
}

#[test]
fn a_slow_reader_costs_a_helper_no_output() {
    struct Slow(usize);

    impl Write for Slow {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if self.0 == 0 {
                thread::sleep(Duration::from_secs(3));
            }
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (shared, mut reader) = (start(Options::default()).share().unwrap(), Slow(0));
    let mut command = Command::new("bash");
    command.args(["-c", "exec > >(cat; head -c 2000000 /dev/zero)"]);
    shared.open().run_with(&command, Stdio::default().stdout(Output::Writer(&mut reader))).unwrap();
    assert_eq!(reader.0, 2_000_000);
}
