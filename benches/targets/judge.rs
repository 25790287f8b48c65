//! Scoring programs as a training run does: many short ones with input, from many clients.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use thawbox_benches::{default_template, or_in_trial, peers};

use crate::server::Server;
use crate::table::{Table, scaled};

const JOBS: usize = 10_000;
const CLIENTS: usize = 64;

/// The sides take turns with so many jobs, so that a noisy moment weighs on both.
const JOBS_A_TURN: usize = 1000;

/// A line of what `solutions.py` prints.
#[derive(Deserialize)]
struct Job {
    code: String,
    stdin: String,
    stdout: String,
    succeeds: bool,
}

pub fn judge(table: &mut Table) {
    let (_default, server) = (default_template(), Server::start());
    let count = or_in_trial(scaled(JOBS), 40);
    let work =
        format!("{count} varied Python jobs with input, from {CLIENTS} clients, all judged right");
    if let Some(reason) = peers::failure(&mut peers::bubblewrap(&["true"])) {
        return table.skip(&work, &reason);
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("targets/solutions.py");
    let lines = peers::output(peers::process("python3", &[]).arg(script).arg(count.to_string()));
    let jobs = lines.lines().map(|line| serde_json::from_str(line).expect("it prints jobs"));

    let cores = thread::available_parallelism().map_or(1, Into::into);
    let (mut ours, mut theirs) = (Duration::ZERO, Duration::ZERO);
    for jobs in Vec::from_iter(jobs).chunks(JOBS_A_TURN) {
        ours += time(jobs, CLIENTS, |job| through(&server, job));
        // More processes at once would only slow the peer.
        theirs += time(jobs, cores + 1, under_bubblewrap);
    }
    table.compare((&work, ours), ("a process for each, under bubblewrap", theirs), 0.2);
}

/// `run` gives a job's output, and whether it has succeeded.
fn time(jobs: &[Job], at_once: usize, run: impl Fn(&Job) -> (String, bool) + Sync) -> Duration {
    let (next, started) = (AtomicUsize::new(0), Instant::now());
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some(job) = jobs.get(next.fetch_add(1, Relaxed)) {
                    assert_eq!(run(job), (job.stdout.clone(), job.succeeds), "{}", job.code);
                }
            });
        }
    });
    started.elapsed()
}

/// As verl asks: on a new connection, and with a limit on memory.
fn through(server: &Server, job: &Job) -> (String, bool) {
    let request = json!({"code": job.code, "stdin": job.stdin, "language": "python", "memory_limit_MB": 1024});
    let answer = server.connect().ask("POST /run_code", "", request.to_string().as_bytes());
    let answer: Value = serde_json::from_slice(&answer).expect("it is JSON");
    let stdout = answer["run_result"]["stdout"].as_str().unwrap_or_else(|| panic!("{answer}"));
    (stdout.into(), answer["status"] == "Success")
}

fn under_bubblewrap(job: &Job) -> (String, bool) {
    let mut command = peers::bubblewrap(&["python3", "-c", &job.code]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("it has run before");
    // The input fits in the pipe, and a program that fails need not read it.
    let _ = child.stdin.take().expect("it is piped").write_all(job.stdin.as_bytes());
    let output = child.wait_with_output().expect("it is a child");
    (String::from_utf8_lossy(&output.stdout).into(), output.status.success())
}
