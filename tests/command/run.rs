//! The options and limits of `thawbox run`.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use crate::support::{Home, expect, finish, run, wait};

#[test]
fn arguments_variables_and_the_folder_arrive_as_typed() {
    let script = r#"printf '%s|' "$PWD" "$A" "$@""#;
    let mut command = Home::shared().command(&["run", "-i", "-e", "A=b=$(c)", "-w", "new/folder"]);
    command.args(["sh", "-c", script, "sh", "--json", "", "--"]).arg(OsStr::from_bytes(b"\xff"));
    assert_eq!(
        finish(&mut command).status(0).0.stdout,
        b"/sandbox/new/folder|b=$(c)|--json||--|\xff|"
    );
}

#[test]
fn output_that_is_not_text_comes_in_base64_too() {
    let result =
        run(&["--json", "sh", "-c", r"printf '\377'; printf é >&2; exit 3"]).status(3).json();
    assert_eq!((&result["stdout_base64"], &result["stderr"]), (&"/w==".into(), &"é".into()));
    assert!(result.get("stderr_base64").is_none() && result.get("error").is_none());
}

#[test]
fn output_past_the_cap_is_dropped() {
    let finished = run(&["--json", "--max-output", "4", "seq", "100000"]);
    finished.complains(0, &["--max-output"]);
    let result = finished.json();
    assert_eq!((&result["stdout"], &result["truncated"]), (&"1\n2\n".into(), &true.into()));
}

#[test]
fn cpu_time_counts_work_and_not_sleep() {
    run(&["--cpu-time", "300ms", "sh", "-c", "while :; do :; done"])
        .complains(124, &["--cpu-time"]);
    run(&["--cpu-time", "1s", "--timeout", "0", "sleep", "1.5"]).stdout();
}

#[test]
fn running_out_of_memory_is_reported() {
    let finished =
        run(&["--json", "-m", "64M", "python3", "-c", "a = []\nwhile 1: a.append(b'x' * 99999)"]);
    finished.complains(137, &["64M", "python3", "--memory"]);
    assert_eq!(finished.json()["outcome"], "out_of_memory");
}

#[test]
fn a_reader_that_leaves_ends_the_writer() {
    let mut child = Home::shared().command(&["run", "yes"]).spawn().unwrap();
    expect(&mut child.stdout.take().unwrap(), "y\n");
    assert_eq!(wait(child).status(141).stderr(), "");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    for arguments in [&["run", "--json", "true"][..], &["ls"], &["doctor"]] {
        let finished =
            finish(Home::shared().command(arguments).stdout(writer.try_clone().unwrap()));
        assert_eq!(finished.status(0).stderr(), "");
    }
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    for arguments in [&["run", "echo"][..], &["run", "--json", "echo"]] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        finish(Home::shared().command(arguments).stdout(full)).complains(125, &["No space"]);
    }
}

#[test]
fn the_run_ends_while_its_input_is_open() {
    let mut child = Home::shared().command(&["run", "true"]).stdin(Stdio::piped()).spawn().unwrap();
    let _open = child.stdin.take();
    wait(child).stdout();
}

#[test]
fn strace_lists_system_calls_apart_from_the_output() {
    let finished = run(&["--strace", "echo", "hi"]);
    assert_eq!(finished.stdout(), "hi\n");
    assert!(finished.stderr().contains("write("), "{}", finished.stderr());
}

/// Each further library would add a quarter of a millisecond to every run.
#[test]
fn the_command_does_not_load_the_mathematical_library() {
    let mut command = Home::shared().command(&[]);
    let loaded = finish(command.env("LD_TRACE_LOADED_OBJECTS", "1")).status(0).stdout();
    assert!(loaded.contains("libc.so") && !loaded.contains("libm.so"), "see math.rs: {loaded}");
}
