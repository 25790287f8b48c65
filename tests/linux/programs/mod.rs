//! Real programs, unmodified, do in a sandbox what they do on the host.

mod debugging;
mod job;
mod terminal;

use job::{Job, PYTHON, SYSTEM_V, TOOLS};

#[test]
fn pandas_reads_a_csv_and_matplotlib_draws_it() {
    Job::named("pandas").making("chart.png").compare(PYTHON.name()).shows("count    3000.0");
}

#[test]
fn pytest_tests_a_project() {
    Job::named("pytest").compare(PYTHON.name()).shows("47 passed");
}

#[test]
fn pip_installs_a_wheel_in_a_new_virtual_environment() {
    Job::named("venv").compare(PYTHON.name()).shows("hello from /sandbox/env");
}

#[test]
fn git_commits_merges_and_clones() {
    Job::named("git").compare(TOOLS.name()).shows("Merge branch 'side'");
}

#[test]
fn make_builds_a_program_with_gcc() {
    Job::named("gcc").compare(TOOLS.name()).shows("bits each");
}

#[test]
fn node_has_files_children_workers_and_a_server() {
    Job::named("node").compare(TOOLS.name()).shows("ECONNREFUSED");
}

#[test]
fn two_processes_share_an_sqlite_database() {
    Job::named("sqlite").compare(TOOLS.name()).shows("(400, 2)\nok\none|200\nother|200\n");
}

#[test]
fn postgresql_serves_pgbench_and_recovers_from_a_kill() {
    let expected = "number of transactions actually processed: 400/400\n400|t\nsegments: 1\n\
        automatic recovery in progress\n400|t\nsegments: 0\n";
    assert_eq!(Job::named("postgresql").run_in_sandbox(SYSTEM_V.name()), expected);
}

#[test]
fn fakeroot_pretends_to_change_files() {
    let expected =
        "- 12/34 0 file\nb 0/0 8,1 disk\n65534 regular empty file\n65534 regular empty file\n";
    assert_eq!(Job::named("fakeroot").run_in_sandbox(SYSTEM_V.name()), expected);
}

#[test]
fn a_static_musl_program_runs() {
    let job = Job::named("musl").prepared("musl-gcc -static -O2 -o static static.c");
    job.compare("default").shows("counted 600000, cancelled 1");
}

#[test]
fn a_static_go_program_runs() {
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go");
    let build = format!("CGO_ENABLED=0 GOCACHE='{cache}' go build static.go");
    let job = Job::named("go").prepared(&build);
    job.compare("default").shows("200 OK \"served\\n\"");
}

#[test]
fn random_keys_in_random_modes_do_what_they_do_on_linux() {
    Job::named("discipline").compare("default").shows("\n1499 ");
}

#[test]
fn random_calls_on_sockets_do_what_they_do_on_linux() {
    Job::named("sockets").compare("default").shows("\n2999 ");
}
