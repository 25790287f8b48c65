//! The host's side of the command: its jail, its private store, and what is left when it is killed.

mod guests;
mod jail;
mod owners;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::io::Write;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use support::{Home, expect};

/// A `batch` that has answered one line, and waits for more.
fn open_batch(options: &[&str]) -> Child {
    let mut command = Home::shared().command(&[&["batch", "--unordered"], options].concat());
    let mut batch = command.env("SECRET", "x").stdin(Stdio::piped()).spawn().unwrap();
    writeln!(batch.stdin.as_ref().unwrap(), r#"{{"command": ["true"]}}"#).unwrap();
    expect(batch.stdout.as_mut().unwrap(), "\n");
    batch
}

fn children_of(parent: u32) -> Vec<u32> {
    let names = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name());
    let is_child = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status"));
        status.is_ok_and(|status| status.contains(&format!("\nPPid:\t{parent}\n")))
    };
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_child).collect()
}

/// For each thread, whether it has a seccomp filter more than this process, and no new privileges.
fn jailed_threads(pid: u32) -> Vec<bool> {
    let filters = |status: &str| -> u32 {
        let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:\t"));
        count.unwrap().parse().unwrap()
    };
    let own = filters(&fs::read_to_string("/proc/self/status").unwrap());
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let all = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
    all.map(|status| filters(&status) > own && status.contains("NoNewPrivs:\t1")).collect()
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "never: {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
