//! What the server and the Python package add to the library.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use thawbox::{Command, Pool, PoolOptions, Template};
use thawbox_benches::{SUM, ours, profile_folder, store, template};

use crate::table::{Table, interleave};

pub fn server(table: &mut Table) {
    let default = template(Template::DEFAULT, |_| {});
    template("node", |recipe| recipe.programs.push("node".into()));
    let mut serve = process::Command::new(profile_folder().join("thawbox"));
    let mut server = Helper::start(serve.args(["serve", "--listen=127.0.0.1:0", "--log=off"]));
    let url = server.read_line();

    let pool =
        |options: PoolOptions| Pool::new(&default, options.size(1)).expect("a pool can be made");
    let (own, jailed) =
        (pool(PoolOptions::default()), pool(PoolOptions::default().worker(serve.get_program())));
    let [mut runs, mut empties] = [(); 2].map(|()| Http::connect(&url));
    let (code, job) = (Command::code(SUM.0), format!(r#"{{"code": "{}"}}"#, SUM.0));
    let [remote, library, whole, in_worker, empty] = interleave(
        60,
        5,
        [
            &mut || runs.time("POST /v1/run", &job, r#""stdout":"2\n""#),
            &mut || after_pause(|| ours::in_pool(&own, &code, SUM.1).to_result),
            &mut || after_pause(|| ours::in_pool(&own, &code, SUM.1).whole()),
            &mut || after_pause(|| ours::in_pool(&jailed, &code, SUM.1).to_result),
            &mut || empties.time("GET /health", "", ""),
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

    let mut clients = Helper::clients(&url);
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
    let pool = Pool::new(&template(Template::DEFAULT, |_| {}), PoolOptions::default().size(1));
    let (pool, code, mut clients) =
        (pool.expect("a pool can be made"), Command::code(SUM.0), Helper::clients(""));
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

struct Http(BufReader<TcpStream>);

impl Http {
    fn connect(url: &str) -> Self {
        let stream = TcpStream::connect(url.trim_start_matches("http://")).expect("it listens");
        stream.set_nodelay(true).expect("it is a socket");
        Self(BufReader::new(stream))
    }

    fn time(&mut self, line: &str, body: &str, expected: &str) -> Duration {
        let request = format!(
            "{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        after_pause(|| {
            let (started, mut head) = (Instant::now(), String::new());
            self.0.get_mut().write_all(request.as_bytes()).expect("the server reads");
            while self.0.read_line(&mut head).expect("the server answers") > 2 {}
            let len = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let mut answer = String::new();
            (&mut self.0).take(len.unwrap_or(0)).read_to_string(&mut answer).expect("it is text");
            let elapsed = started.elapsed();
            assert!(head.starts_with("HTTP/1.1 20") && answer.contains(expected), "{head}{answer}");
            elapsed
        })
    }
}

/// A process that answers in lines. It is killed when it is dropped.
struct Helper(Child);

impl Helper {
    fn start(command: &mut process::Command) -> Self {
        command.env("THAWBOX_HOME", store().path()).env_remove("THAWBOX_API_KEY");
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("it is built"))
    }

    fn clients(url: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let mut command = process::Command::new(root.join("scripts/with-build"));
        command.arg(profile_folder()).arg(root.join("target/clients/bin/python"));
        Self::start(command.arg(root.join("benches/targets/clients.py")).arg(url))
    }

    fn read_line(&mut self) -> String {
        let mut lines = BufReader::new(self.0.stdout.as_mut().expect("it is piped")).lines();
        lines.next().and_then(Result::ok).expect("it answers; see its complaint above")
    }

    fn time(&mut self, what: &str) -> Duration {
        writeln!(self.0.stdin.as_mut().expect("it is piped"), "{what}").expect("it reads");
        Duration::from_nanos(self.read_line().parse().expect("it gives a number"))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
