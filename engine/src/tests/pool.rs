//! Lending, waiting and replacing.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use super::{check, pool_of, template};
use crate::{
    Command, Error, Input, Options, Outcome, Pool, PoolOptions, RestoreMode, Stdio, Ticket,
};

fn until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn many_threads_share_a_few_vms_and_get_their_own_output() {
    let pool = pool_of(3);
    thread::scope(|scope| {
        for thread in 0..8 {
            let pool = &pool;
            scope.spawn(move || {
                for run in 0..10 {
                    let text = format!("{thread}/{run};").repeat(1 + 2000 * (run % 3));
                    let mut sandbox = pool.start(Options::default()).unwrap();
                    let stdio = Stdio::default().stdin(Input::bytes(text.as_bytes()));
                    let report = sandbox.run_with(&Command::new("echo"), stdio).unwrap();
                    assert!(report.stdout == text.as_bytes() && pool.stats().busy <= 3);
                }
            });
        }
    });
    let stats = pool.stats();
    assert!(stats.started <= 3 && stats.ready as u64 == stats.started, "{stats:?}");
    assert_eq!((stats.rewound, stats.busy, stats.waiting), (80, 0, 0));
}

#[test]
fn callers_wait_in_order_or_are_refused() {
    let pool = Pool::new(template(), PoolOptions::default().size(1).max_waiting(3)).unwrap();
    let held = pool.start(Options::default()).unwrap();
    for patience in [Duration::ZERO, Duration::from_millis(20)] {
        let ticket = Ticket::new(Options::default()).patience(patience);
        assert!(matches!(pool.start(ticket), Err(Error::Busy)));
    }
    let served = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for caller in 0..3 {
            let (pool, served) = (&pool, &served);
            scope.spawn(move || {
                let _sandbox = pool.start(Options::default()).unwrap();
                served.lock().unwrap().push(caller);
            });
            until(|| pool.stats().waiting == caller + 1);
        }
        assert!(matches!(pool.start(Options::default()), Err(Error::Busy)));
        drop(held);
    });
    assert_eq!(*served.lock().unwrap(), [0, 1, 2]);
}

#[test]
fn a_caller_can_cancel_while_waiting_or_running() {
    let pool = pool_of(1);
    let [first, second] = [(); 2].map(|()| Ticket::new(Options::default()));
    let handles = [first.handle(), second.handle()];
    thread::scope(|scope| {
        let running = scope.spawn(|| pool.start(first)?.run(Command::new("spin").timeout(None)));
        until(|| pool.stats().started == 1);
        let waiting = scope.spawn(|| pool.start(second).map(drop));
        until(|| pool.stats().waiting == 1);
        handles[1].cancel();
        assert!(matches!(waiting.join().unwrap(), Err(Error::Cancelled)));
        handles[0].cancel();
        assert_eq!(running.join().unwrap().unwrap().outcome, Outcome::Cancelled);
    });

    // A handle is for one sandbox, though its VM goes on.
    let old = pool.start(Options::default()).unwrap().handle();
    let mut sandbox = pool.start(Options::default()).unwrap();
    old.cancel();
    check(&mut sandbox, "sleep");
    assert!(sandbox.restore().rewound);
}

#[test]
fn a_vm_that_crashed_or_was_killed_never_serves_again() {
    let pool = pool_of(1);
    for how in ["panic", "triple-fault", "bad-message", "bad-counter", "spin"] {
        let report = pool.run(Command::new(how).timeout(Some(Duration::from_millis(300)))).unwrap();
        assert!(matches!(report.outcome, Outcome::Crashed | Outcome::Timeout), "{how}");
        let mut next = pool.start(Options::default()).unwrap();
        check(&mut next, "syscalls");
        assert!(!next.restore().rewound, "{how}");
    }
    assert_eq!(pool.stats().started, 6);
}

#[test]
fn a_vm_serves_only_its_own_options() {
    let pool = pool_of(2);
    let start = |options| pool.start(options).unwrap().restore();
    let with = |mebibytes: u64| Options::default().memory(mebibytes << 20);
    let rewound = [32, 48, 32, 64, 32, 48].map(|size| start(with(size)).rewound);
    assert_eq!(rewound, [false, false, true, false, true, false]);
    assert_eq!(pool.stats().ready, 2);

    for _ in 0..2 {
        let restore = start(with(32).restore(RestoreMode::Eager));
        assert_eq!((restore.mode, restore.rewound), (RestoreMode::Eager, false));
    }
    assert!(matches!(pool.start(with(1)), Err(Error::InvalidInput(_))));
    assert_eq!(pool.stats().busy, 0);
}

#[test]
fn a_pool_that_cannot_work_says_why() {
    let empty = Pool::new(template(), PoolOptions::default().size(0));
    assert!(matches!(empty, Err(Error::InvalidInput(_))));
    for (program, reason) in [("/no/such/worker", "cannot start /no/such"), ("true", "has ended")] {
        let pool = Pool::new(template(), PoolOptions::default().worker(program)).unwrap();
        let message = pool.start(Options::default()).unwrap_err().to_string();
        assert!(message.contains(reason) && pool.stats().busy == 0, "{message}");
    }
}
