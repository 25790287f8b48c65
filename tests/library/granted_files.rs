//! Files that a set of tools puts in a guest only when a program there asks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use thawbox::{Command, Options, Pool, PoolOptions, Sandbox, Tools};

use crate::branches::{open, sh};

const PATH: &str = "/dev/shm/given/file";

/// More than a stream may send unasked.
const LINES: usize = 100_000;

/// The set, and whether it has made its file.
fn tools(line: &'static str) -> (Tools, Arc<AtomicBool>) {
    let (mut tools, is_made) = (Tools::new(), Arc::<AtomicBool>::default());
    let told = is_made.clone();
    tools.env("FILE", PATH).file_on_demand(PATH, move || {
        told.store(true, Ordering::Relaxed);
        format!("{line}\n").repeat(LINES).into()
    });
    (tools, is_made)
}

fn granted(tools: &Tools) -> Sandbox {
    let mut sandbox = Sandbox::start(&open("default")).unwrap();
    sandbox.grant(tools).unwrap();
    sandbox
}

#[test]
fn a_run_that_does_not_use_it_never_has_it_made() {
    let (tools, is_made) = tools("host");
    let mut sandbox = granted(&tools);
    assert_eq!(sh(&mut sandbox, "ls -A /dev/shm/given; ! test -e /dev/shm/file"), "");
    assert!(!is_made.load(Ordering::Relaxed));
    assert_eq!(sh(&mut sandbox, "uniq $FILE; ls /dev/shm/given"), "host\nfile");
    assert!(is_made.load(Ordering::Relaxed));
}

#[test]
fn whatever_uses_it_first_finds_it_whole() {
    let (pool, (tools, _)) = (Pool::new(&open("default"), PoolOptions::default()), tools("host"));
    for (script, expected) in [
        ("stat -c '%s %a %u %F' $FILE", "500000 644 0 regular file"),
        ("echo guest >> $FILE; uniq $FILE", "host\nguest"),
        ("echo guest > $FILE; cat $FILE", "guest"),
        ("set -C; (echo guest > $FILE) 2>/dev/null; uniq $FILE", "host"),
        ("rm $FILE && ! test -e $FILE && echo gone", "gone"),
        ("cd /dev/shm; echo guest > other; mv other given/file; cat $FILE", "guest"),
        ("cd /dev/shm/given; mv file ../moved; wc -l < ../moved", "100000"),
        ("ln -s $FILE link; wc -l < link", "100000"),
        ("for _ in $(seq 40); do wc -l < $FILE & done | uniq -c | xargs", "40 100000"),
    ] {
        let mut sandbox = pool.as_ref().unwrap().start(Options::default()).unwrap();
        sandbox.grant(&tools).unwrap();
        assert_eq!(sh(&mut sandbox, script), expected, "{script}");
    }
}

#[test]
fn signals_and_the_deaths_of_other_readers_fail_no_call() {
    let code = "import ctypes, os, signal
for _ in range(4):
    if (child := os.fork()) == 0: os._exit(os.access(os.environ['FILE'], os.R_OK))
    os.kill(child, signal.SIGKILL)
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-3)
print(ctypes.CDLL(None).access(os.environb[b'FILE'], os.R_OK))
signal.alarm(0)";
    let report = granted(&tools("host").0).run(&Command::code(code)).unwrap();
    assert_eq!(report.stdout, b"0\n", "{report:?}");
}

#[test]
fn it_comes_from_the_last_grant_and_no_snapshot_holds_it_unused() {
    let mut sandbox = granted(&tools("first").0);
    let mut copy = sandbox.fork().unwrap();
    copy.grant(&Tools::new()).unwrap();
    assert_eq!(sh(&mut copy, &format!("test -e {PATH} || echo absent")), "absent");
    assert_eq!(sh(&mut sandbox, "uniq $FILE"), "first");
    for line in ["second", "third"] {
        sandbox.grant(&tools(line).0).unwrap();
    }
    assert_eq!(sh(&mut sandbox, "uniq $FILE"), "third");
}

#[test]
fn with_no_room_for_it_a_call_says_so_and_a_later_one_has_it() {
    let options = Options::default().disk(4 << 20);
    let mut sandbox = Sandbox::start_with(&open("default"), options).unwrap();
    sandbox.grant(&tools("host").0).unwrap();
    let script = "cat /dev/zero > full; cat $FILE 2>&1 | cut -d: -f3; rm full; uniq $FILE";
    assert_eq!(sh(&mut sandbox, script), " No space left on device\nhost");
}

#[test]
fn the_hosts_requests_ask_for_nothing_though_they_interrupt_a_program() {
    let (tools, is_made) = tools("host");
    let mut sandbox = granted(&tools);
    sh(&mut sandbox, "echo guest > /dev/shm/other; (while :; do :; done) >/dev/null 2>&1 &");
    sandbox.grant(&tools).unwrap();
    sandbox.rename("/dev/shm/other", PATH).unwrap();
    assert_eq!(sh(&mut sandbox, "cat $FILE"), "guest");
    assert!(!is_made.load(Ordering::Relaxed));
}
