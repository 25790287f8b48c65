//! Pools of real Linux programs, in this process and in workers.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;
use std::{fs, thread};

use crate::support::{THAWBOX, default};
use rustix::process::{Pid, Signal, kill_process};
use thawbox::{Command, Error, Input, Options, Outcome, Output, Pool, PoolOptions, Stdio};

fn in_workers(size: usize) -> Pool {
    Pool::new(&default(), PoolOptions::default().size(size).worker(THAWBOX)).unwrap()
}

fn printed(pool: &Pool, command: &Command) -> String {
    let report = pool.run(command).unwrap();
    assert_eq!(report.outcome, Outcome::Exited(0), "{}", String::from_utf8_lossy(&report.stderr));
    String::from_utf8(report.stdout).unwrap()
}

#[test]
fn nothing_of_one_run_reaches_the_next() {
    let look = "import builtins, glob, os
print(hasattr(builtins, 'mark'), os.path.exists('/tmp/mark'), os.path.exists('/usr/bin/ls'),
      len(glob.glob('/proc/[0-9]*')), os.getpid(), os.environ.get('MARK'))";
    let leave = "import builtins, os, subprocess
assert 'thawbox' in os.uname().release
builtins.mark = bytes(range(256)) * 8000
open('/tmp/mark', 'w').write('x')
os.remove('/usr/bin/ls')
subprocess.Popen(['sleep', '600'])";
    for pool in [Pool::new(&default(), PoolOptions::default().size(1)).unwrap(), in_workers(1)] {
        let fresh = printed(&pool, &Command::code(look));
        for _ in 0..3 {
            printed(&pool, Command::code(leave).env("MARK", "1"));
            assert_eq!(printed(&pool, &Command::code(look)), fresh);
        }
        assert_eq!(pool.stats().started, 1);
    }
}

#[test]
fn a_vm_that_has_grown_is_shrunk_and_serves_again() {
    // A kernel takes RAM that is new to it for zeros, so whatever was left there would show.
    let look = "print(any(bytes(90_000_000).strip(b'\\0')))";
    let leave =
        "import os; data = b'x' * 100_000_000; open('/tmp/x', 'wb').write(data[:20_000_000])
os.system('sleep 600 >/dev/null 2>&1 &')";
    for pool in [Pool::new(&default(), PoolOptions::default().size(1)).unwrap(), in_workers(1)] {
        for _ in 0..3 {
            printed(&pool, &Command::code(leave));
            assert_eq!(printed(&pool, &Command::code(look)), "False\n");
        }
        assert_eq!((pool.stats().started, pool.stats().rewound), (1, 6));
    }
}

#[test]
fn a_large_pool_spreads_over_workers() {
    let pool = in_workers(40);
    let start = |_| pool.start(Options::default().warm(true)).unwrap();
    let mut sandboxes = Vec::from_iter((0..40).map(start));
    for (number, sandbox) in sandboxes.iter_mut().enumerate() {
        let report = sandbox.run(&Command::code(format!("print({number} * 2)"))).unwrap();
        assert_eq!(report.stdout, format!("{}\n", number * 2).as_bytes());
    }
    drop(sandboxes);
    let stats = pool.stats();
    assert_eq!((stats.workers, stats.ready, stats.rewound), (3, 40, 40));
}

#[test]
fn streams_limits_and_cancels_reach_a_worker() {
    let pool = in_workers(1);
    let start = || pool.start(Options::default()).unwrap();
    let input = Vec::from_iter((0..=255).cycle().take(2_000_000));
    let (mut reader, writer) = io::pipe().unwrap();
    let slow_reader = thread::spawn(move || {
        thread::sleep(Duration::from_millis(100));
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map(|_| bytes)
    });
    let stdio = Stdio::default().stdin(Input::bytes(&input)).stdout(Output::Fd(writer.as_fd()));
    assert_eq!(start().run_with(&Command::new("cat"), stdio).unwrap().outcome, Outcome::Exited(0));
    drop(writer);
    assert!(slow_reader.join().unwrap().unwrap() == input);

    let (mut spin, short) = (Command::code("while True: pass"), Some(Duration::from_millis(100)));
    assert_eq!(pool.run(spin.cpu_time(short)).unwrap().outcome, Outcome::CpuTimeout);
    assert_eq!(pool.run(spin.cpu_time(None).timeout(short)).unwrap().outcome, Outcome::Timeout);
    let mut sandbox = start();
    let handle = sandbox.handle();
    let running = thread::spawn(move || sandbox.run(Command::new("sleep").arg("600")));
    thread::sleep(Duration::from_millis(100));
    handle.cancel();
    assert_eq!(running.join().unwrap().unwrap().outcome, Outcome::Cancelled);
}

#[test]
fn a_dead_worker_fails_only_its_own_runs_and_is_replaced() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let script = format!("#!/bin/sh\necho $$ > \"$0.pid\"\nexec \"{THAWBOX}\" \"$@\"\n");
    fs::write(folder.path().join("source"), script).unwrap();
    // Installed by another process, so that no thread's fork holds it open for writing.
    crate::support::prepare(&folder, "install -m 755 source worker");
    let options = PoolOptions::default().size(18).worker(folder.path().join("worker"));
    let pool = Pool::new(&default(), options).unwrap();
    let worker = || {
        let pid = fs::read_to_string(folder.path().join("worker.pid")).unwrap();
        Pid::from_raw(pid.trim().parse().unwrap()).unwrap()
    };

    let start = |_| pool.start(Options::default()).unwrap();
    let mut neighbours = Vec::from_iter((0..PoolOptions::VMS_PER_PROCESS).map(start));
    let mut doomed = pool.start(Options::default()).unwrap();
    printed(&pool, &Command::new("true"));
    let killed = worker();
    kill_process(killed, Signal::KILL).unwrap();
    let error = doomed.run(Command::new("sleep").arg("9")).unwrap_err();
    assert!(
        matches!(error, Error::Worker(_)) && error.to_string().contains("has ended"),
        "{error}"
    );
    drop(doomed);
    assert_eq!(neighbours[0].run(&Command::new("true")).unwrap().outcome, Outcome::Exited(0));
    assert_eq!(printed(&pool, Command::new("echo").arg("again")), "again\n");
    assert_ne!(worker(), killed);
    drop(neighbours);

    let last = worker();
    drop(pool);
    assert!(rustix::process::test_kill_process(last).is_err(), "the worker outlived its pool");
}

#[test]
fn code_after_the_warm_runtime_gets_a_new_one() {
    let pool = in_workers(1);
    let code =
        Command::code("import sys; print(__name__, sys.argv, 'mark' in vars(sys)); sys.mark = 1");
    let mut sandbox = pool.start(Options::default().warm(true)).unwrap();
    let outputs = [sandbox.run(&code), sandbox.run(&code), sandbox.fork().unwrap().run(&code)];
    assert_eq!(outputs.map(|it| it.unwrap().stdout), [b"__main__ ['-c'] False\n"; 3]);
}
