//! Pausing, resuming and forking a sandbox through the server, when 1 MiB of it has changed.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use thawbox_benches::{default_template, or_in_trial, store};

use crate::server::{Http, Server};
use crate::table::{Samples, Table, scaled};

const BUDGET: Duration = Duration::from_millis(50);
const CHANGED: usize = 1 << 20;
/// How many clients make a load.
const CLIENTS: usize = 8;
const STEPS: [&str; 3] = ["A pause", "A resume", "A fork"];

pub fn pausing(table: &mut Table) {
    drop(default_template());
    let server = Server::start();
    let [mut paused, mut forked] = [(); 2].map(|()| Chain::start(&server));
    for _ in 1..or_in_trial(50, 2) {
        paused.pause_and_resume();
        forked.fork();
    }

    let (mut first, mut last, mut least) = (Vec::new(), Vec::new(), Vec::new());
    let mut syncs = Vec::new();
    for _ in 0..scaled(11) {
        first.push(each_step(&mut Chain::start(&server), &mut Chain::start(&server)));
        last.push(each_step(&mut paused, &mut forked));
        syncs.push(one_fsync());
        let [mut paused, mut forked] = [(); 2].map(|()| Chain::holding(&server, paused.files - 2));
        each_step(&mut paused, &mut forked);
        least.push(each_step(&mut paused, &mut forked));
    }
    let sync = Samples::of(syncs).median();
    let budget = (format!("50 ms and one `fsync` ({sync:.1?})"), BUDGET + sync);
    for (index, step) in STEPS.into_iter().enumerate() {
        let [first, last, least] =
            [&first, &last, &least].map(|it| Samples::of(it.iter().map(|it| it[index])));
        let work = format!("{step} through the server, with 1 MiB changed");
        table.compare((&work, &first), (&budget.0, budget.1), 1.0);
        table.compare(("The same, from the 50th in a chain on", &last), ("the first", &first), 1.0);
        let floor = "Its floor: the second in a chain, of a sandbox with as many files";
        table.compare((floor, &least), ("the first", &first), None);
    }

    let client = || {
        let mut chain = Chain::start(&server);
        Vec::from_iter((0..scaled(5)).map(|_| chain.pause_and_resume()[0]))
    };
    let pauses = thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(client));
        Samples::of(clients.into_iter().flat_map(|it| it.join().expect("each step succeeds")))
    });
    let work = format!("A pause, while {CLIENTS} clients write, pause and resume");
    table.compare((&work, &pauses), (&budget.0, budget.1), None);
}

/// The time of each of [`STEPS`].
fn each_step(paused: &mut Chain, forked: &mut Chain) -> [Duration; 3] {
    let [pause, resume] = paused.pause_and_resume();
    [pause, resume, forked.fork()]
}

/// Of as much as has changed, on the server's disk.
fn one_fsync() -> Duration {
    let mut file = tempfile::NamedTempFile::new_in(store().path()).expect("the store is writable");
    file.write_all(&noise(0)).expect("the disk has room");
    let started = Instant::now();
    file.as_file().sync_all().expect("the disk works");
    started.elapsed()
}

fn noise(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; CHANGED];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A sandbox that gains a file before each step, and is killed when this is dropped.
struct Chain {
    http: Http,
    /// What the server has said of it.
    sandbox: Value,
    files: u64,
}

impl Chain {
    fn start(server: &Server) -> Self {
        let mut http = server.connect();
        let sandbox = parse(&http.ask("POST /sandboxes", "", br#"{"timeout": 3600}"#));
        Self { http, sandbox, files: 0 }
    }

    /// One that has gained so many files without a step.
    fn holding(server: &Server, files: u64) -> Self {
        let mut chain = Self::start(server);
        (0..files).for_each(|_| chain.change());
        chain
    }

    /// A resume lasts until the guest has answered, since its memory may come only on demand.
    fn pause_and_resume(&mut self) -> [Duration; 2] {
        self.change();
        let started = Instant::now();
        self.order("pause");
        let pause = started.elapsed();
        self.order("resume");
        self.greet();
        let resume = started.elapsed() - pause;
        self.check();
        [pause, resume]
    }

    /// A fork lasts until the copy has answered, and the chain goes on with that.
    fn fork(&mut self) -> Duration {
        self.change();
        let started = Instant::now();
        let copy = parse(&self.order("fork"))[0]["sandbox"].take();
        let original = std::mem::replace(&mut self.sandbox, copy);
        self.greet();
        let elapsed = started.elapsed();
        self.http.ask(&format!("DELETE {}", path_of(&original)), "", b"");
        self.check();
        elapsed
    }

    fn change(&mut self) {
        self.files += 1;
        self.in_guest(&format!("POST /files?path={}", self.files), &noise(self.files));
    }

    fn check(&mut self) {
        let content = self.in_guest(&format!("GET /files?path={}", self.files), b"");
        assert!(content == noise(self.files), "the file {} has changed", self.files);
    }

    fn greet(&mut self) {
        self.in_guest("POST /filesystem.Filesystem/Stat", br#"{"path": "1"}"#);
    }

    fn order(&mut self, verb: &str) -> Vec<u8> {
        self.http.ask(&format!("POST {}/{verb}", path_of(&self.sandbox)), "", b"{}")
    }

    fn in_guest(&mut self, line: &str, body: &[u8]) -> Vec<u8> {
        let [id, token] = ["sandboxID", "envdAccessToken"].map(|name| field(&self.sandbox, name));
        let headers = format!(
            "E2b-Sandbox-Id: {id}\r\nE2b-Sandbox-Port: 49983\r\nX-Access-Token: {token}\r\n"
        );
        self.http.ask(line, &headers, body)
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.http.ask(&format!("DELETE {}", path_of(&self.sandbox)), "", b"");
        }
    }
}

fn parse(answer: &[u8]) -> Value {
    serde_json::from_slice(answer).expect("the server answers in JSON")
}

fn field<'a>(sandbox: &'a Value, name: &str) -> &'a str {
    sandbox[name].as_str().unwrap_or_else(|| panic!("no {name} in {sandbox}"))
}

fn path_of(sandbox: &Value) -> String {
    format!("/sandboxes/{}", field(sandbox, "sandboxID"))
}
