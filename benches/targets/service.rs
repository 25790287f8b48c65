//! What the server and the Python package add to the library.

use std::path::Path;
use std::process;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use thawbox::{Command, Pool, PoolOptions};
use thawbox_benches::{SUM, default_template, node_template, ours, profile_folder};

use crate::server::{Helper, Http, Server};
use crate::table::{Table, interleave};

pub fn server(table: &mut Table) {
    let (default, _node) = (default_template(), node_template());
    let server = Server::start();

    let in_worker = PoolOptions::default().size(1).worker(profile_folder().join("thawbox"));
    let jailed = Pool::new(&default, in_worker).expect("a pool can be made");
    let (own, [mut runs, mut empties]) =
        (ours::pool_of_one(&default), [(); 2].map(|()| server.connect()));
    let (code, job) = (Command::code(SUM.0), format!(r#"{{"code": "{}"}}"#, SUM.0));
    let [remote, library, whole, in_worker, empty] = interleave(
        60,
        5,
        [
            &mut || round_trip(&mut runs, "POST /v1/run", &job, r#""stdout":"2\n""#),
            &mut || after_pause(|| ours::in_pool(&own, &code, SUM.1).to_result),
            &mut || after_pause(|| ours::in_pool(&own, &code, SUM.1).whole()),
            &mut || after_pause(|| ours::in_pool(&jailed, &code, SUM.1).to_result),
            &mut || round_trip(&mut empties, "GET /health", "", ""),
        ],
    );
    // The server answers before it rewinds, so the target's peer is timed without its rewind too.
    for (pool, call, target) in [
        ("the pooled call up to its result", library, Some(1.0)),
        ("the same in a jailed worker", in_worker, None),
        ("`Pool::run`, which also rewinds", whole, None),
    ] {
        let peer = format!("{pool}, and two empty round trips");
        table.compare(
            ("`print(1+1)` over HTTP", &remote),
            (&peer, call.median() + 2 * empty.median()),
            target,
        );
    }

    let mut clients = clients(&server.url);
    let asks = std::cell::RefCell::new(&mut clients);
    let time = |what: &str| asks.borrow_mut().time(what);
    let work = "Create, `echo` and kill through E2B's Python client";
    if rustix::process::geteuid().is_root() {
        let [e2b, runc] = interleave(20, 3, [&mut || time("e2b"), &mut || time("runc")]);
        table.compare((work, &e2b), ("`runc run`", &runc), 1.0);
    } else {
        table.skip(work, "runc needs root");
    }
    let [all, one] = interleave(2, 1, [&mut || time("burst 100"), &mut || time("burst 1")]);
    table.compare(
        ("100 creates at once, each with `node -v`; all succeed", &all),
        ("one", &one),
        None,
    );
}

pub fn python(table: &mut Table) {
    // Two cores of a shared host can differ by more than Python adds, so both sides use this one.
    let (cores, mut one) = (sched_getaffinity(None).expect("it has cores"), CpuSet::new());
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).expect("it runs there already");
    let (pool, code) = (ours::pool_of_one(&default_template()), Command::code(SUM.0));
    let mut clients = clients("");
    let [python, rust] = interleave(
        40,
        10,
        [&mut || clients.time("pool"), &mut || ours::in_pool(&pool, &code, SUM.1).whole()],
    );
    sched_setaffinity(None, &cores).expect("they were its own");
    let bound = rust.median() + Duration::from_micros(100);
    table.compare(
        ("`print(1+1)`, pool, from Python", &python),
        ("from Rust, plus 0.1 ms", bound),
        1.0,
    );
}

/// The server rewinds after it has answered, and that must not count towards the next sample.
fn after_pause(sample: impl FnOnce() -> Duration) -> Duration {
    std::thread::sleep(Duration::from_millis(1));
    sample()
}

fn round_trip(http: &mut Http, line: &str, body: &str, expected: &str) -> Duration {
    after_pause(|| {
        let started = Instant::now();
        let answer = http.ask(line, "", body.as_bytes());
        let (elapsed, answer) = (started.elapsed(), String::from_utf8_lossy(&answer));
        assert!(answer.contains(expected), "{answer}");
        elapsed
    })
}

fn clients(url: &str) -> Helper {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut command = process::Command::new(root.join("scripts/with-build"));
    command.arg(profile_folder()).arg(root.join("target/clients/bin/python"));
    Helper::start(command.arg(root.join("benches/targets/clients.py")).arg(url))
}
