//! Snapshots and forks of running sandboxes.

use std::collections::HashSet;

use crate::support::{Home, THAWBOX, store};
use thawbox::{Command, Options, Outcome, Pool, PoolOptions, RestoreMode, Sandbox, Template};

/// A server that counts its callers, in memory, beside a process that never rests.
const SERVE: &str = r#"mkfifo /tmp/ask /tmp/answer
python3 -c '
count = 0
while True:
    open("/tmp/ask").read()
    count += 1
    with open("/tmp/answer", "w") as answer: print(count, file=answer)
' >/dev/null 2>&1 &
(while :; do :; done) >/dev/null 2>&1 &"#;
const ASK: &str = "echo > /tmp/ask; cat /tmp/answer";

pub fn open(name: &str) -> Template {
    store().open(name, &mut |_| {}).unwrap()
}

#[track_caller]
pub fn sh(sandbox: &mut Sandbox, script: &str) -> String {
    let report = sandbox.run(Command::new("sh").args(["-c", script])).unwrap();
    assert_eq!(report.outcome, Outcome::Exited(0), "{report:?}");
    String::from_utf8(report.stdout).unwrap().trim_end().into()
}

fn own_bytes(name: &str) -> u64 {
    store().inspect(name).unwrap().snapshots[0].1.own_bytes
}

#[test]
fn forks_go_their_own_ways_with_their_own_entropy() {
    let mut parent = Sandbox::start(&open("default")).unwrap();
    sh(&mut parent, &format!("echo parent > note; {SERVE}"));
    assert_eq!(sh(&mut parent, ASK), "1");
    let (mut first, mut second) = (parent.fork().unwrap(), parent.fork().unwrap());
    assert_eq!(sh(&mut first, &format!("echo first >> note; {ASK}; {ASK}")), "2\n3");
    let mut grandchild = first.fork().unwrap();
    drop(first);

    assert_eq!(sh(&mut grandchild, &format!("cat note; {ASK}")), "parent\nfirst\n4");
    assert_eq!(sh(&mut second, &format!("cat note; {ASK}")), "parent\n2");
    assert_eq!(sh(&mut parent, &format!("cat note; {ASK}")), "parent\n2");
    let mut twins = [parent.fork().unwrap(), parent.fork().unwrap(), parent];
    let draws = twins.iter_mut().map(|it| sh(it, "head -c 16 /dev/urandom | od -An -tx1"));
    assert_eq!(HashSet::<String>::from_iter(draws).len(), 3);
}

#[test]
fn a_snapshot_resumes_in_every_mode_and_outlives_its_parent() {
    let home = Home::shared();
    let options = ["run", "--snapshot", "server", "--", "sh", "-c", &format!("{SERVE}\n{ASK}")];
    assert_eq!(home.thawbox(&options).stdout(), "1\n");
    assert_eq!(home.run(&["-T", "server", "--snapshot", "later", "sh", "-c", ASK]).stdout(), "2\n");
    home.thawbox(&["rm", "server"]).status(0);
    home.thawbox(&["gc"]).status(0);

    let has_lazy = thawbox::doctor::userfaultfd().is_ok() && thawbox::doctor::io_uring().is_ok();
    let modes = ["auto", "eager", "mmap", "uffd", "prefetch"];
    for mode in &modes[..if has_lazy { 5 } else { 3 }] {
        assert_eq!(home.run(&["-T", "later", "--restore", mode, "sh", "-c", ASK]).stdout(), "3\n");
    }
    home.run(&["-T", "later", "--restore", "boot", "true"]).complains(125, &["cannot be booted"]);
    assert_eq!(home.thawbox(&["eval", "-T", "later", "-c", "print(6 * 7)"]).stdout(), "42\n");

    let pool = Pool::new(&open("later"), PoolOptions::default().size(1)).unwrap();
    for _ in 0..3 {
        assert_eq!(sh(&mut pool.start(Options::default()).unwrap(), ASK), "3");
    }
    assert_eq!(pool.stats().started, 1);
}

#[test]
fn a_sleeper_goes_on_sleeping_and_the_clock_is_the_hosts() {
    let mut parent = Sandbox::start(&open("default")).unwrap();
    sh(&mut parent, "(sleep 0.3; echo woke > note) >/dev/null 2>&1 & sleep 0.05");
    let template = parent.snapshot(&store(), "sleeper").unwrap();
    std::thread::sleep(std::time::Duration::from_secs(2));
    for sandbox in [&mut Sandbox::start(&template).unwrap(), &mut parent] {
        let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let (before, time) =
            (now(), sh(sandbox, "until [ -s note ]; do sleep 0.05; done; date +%s"));
        assert!((before..=now()).contains(&time.parse().unwrap()));
    }
}

#[test]
fn a_layer_holds_only_what_changed_and_nothing_that_was_freed() {
    let mut sandbox = Sandbox::start(&open("default")).unwrap();
    let whole = sh(&mut sandbox, "head -c 64M /dev/urandom > big; sha256sum big");
    sandbox.snapshot(&store(), "big").unwrap();
    assert!((64 << 20..68 << 20).contains(&own_bytes("big")));

    let mut child = Sandbox::start(&open("big")).unwrap();
    for (sandbox, name) in [(&mut sandbox, "same"), (&mut child, "child")] {
        let churn = "head -c 1M /dev/urandom > small; head -c 20M /dev/urandom > gone; rm gone";
        let small = sh(sandbox, &format!("{churn}; head -c 8M /dev/zero > zeros; sha256sum small"));
        let mut restored = Sandbox::start(&sandbox.snapshot(&store(), name).unwrap()).unwrap();
        assert!(own_bytes(name) < 2 << 20, "{}", own_bytes(name));
        assert_eq!(sh(&mut restored, "sha256sum big small"), format!("{whole}\n{small}"));
    }
}

#[test]
fn random_branches_keep_their_own_files() {
    let mut random = fastrand::Rng::with_seed(5);
    let modes = [RestoreMode::Auto, RestoreMode::Eager, RestoreMode::Mmap, RestoreMode::Boot];
    let start = |mode| Sandbox::start_with(&open("default"), Options::default().restore(mode));
    let mut family = Vec::from(modes.map(|mode| (start(mode).unwrap(), String::new())));
    for step in 0..40 {
        let index = random.usize(..family.len());
        let (sandbox, sums) = &mut family[index];
        let (file, size) = (random.u8(..4), random.u32(1..3_000_000));
        *sums = sh(sandbox, &format!("head -c {size} /dev/urandom > {file}; cksum *"));
        let copy = match random.u8(..3) {
            0 => sandbox.fork(),
            1 => sandbox.snapshot(&store(), "random").and_then(|it| {
                Sandbox::start_with(&it, Options::default().restore(modes[step % 3]))
            }),
            _ => continue,
        };
        let sums = sums.clone();
        family.push((copy.unwrap(), sums));
    }
    for (sandbox, sums) in family.iter_mut().filter(|(_, sums)| !sums.is_empty()) {
        assert_eq!(sh(sandbox, "cksum *"), *sums);
    }
}

#[test]
fn a_pools_sandbox_can_be_forked() {
    let options = PoolOptions::default().size(1);
    let pool = Pool::new(&open("default"), options.clone()).unwrap();
    pool.run(&Command::new("true")).unwrap();
    let mut sandbox = pool.start(Options::default()).unwrap();
    sh(&mut sandbox, "echo kept > note");
    let mut child = sandbox.fork().unwrap();
    drop(sandbox);
    assert_eq!(sh(&mut child, "cat note"), "kept");
    assert_eq!(sh(&mut pool.start(Options::default()).unwrap(), "ls"), "");

    let pool = Pool::new(&open("default"), options.worker(THAWBOX)).unwrap();
    let mut sandbox = pool.start(Options::default()).unwrap();
    sh(&mut sandbox, "echo there > note");
    assert_eq!(sh(&mut sandbox.fork().unwrap(), "cat note"), "there");
}

#[test]
fn a_build_keeps_a_snapshots_files_and_a_failed_command_stores_nothing() {
    let home = Home::shared();
    home.run(&["--snapshot", "noted", "sh", "-c", "echo kept > note; rm /usr/bin/tac"]).status(0);
    home.thawbox(&["build", "sealed", "--from", "template:noted", "--runtime", "none"]).status(0);
    let look = ["-T", "sealed", "--restore", "boot", "sh", "-c", "cat note; ! command -v tac"];
    assert_eq!(home.run(&look).stdout(), "kept\n");

    home.run(&["--snapshot", "never", "false"]).complains(1, &["never", "not stored"]);
    home.run(&["--snapshot", "../x", "echo", "ran"]).complains(125, &["cannot name"]);
    assert!(store().info("never").is_err());
}
