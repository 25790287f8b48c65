//! Programs that look into others, or that ask much of `/proc`.

use std::path::Path;

use super::job::{Job, Template};

static DEBUGGERS: Template = Template::new(
    "debuggers",
    "--runtime none --with-package gdb --with-package strace --with-package python3-psutil \
     --with-package procps --with-package lsof",
);

/// Debian's browsers, by their programs. A host needs only one.
static BROWSERS: [(&str, Template); 2] = [
    (
        "/usr/bin/chromium-headless-shell",
        Template::new(
            "browser",
            "--runtime none --with-package chromium-headless-shell --with-package python3-pil \
             --with-package fonts-dejavu-core",
        ),
    ),
    (
        "/usr/bin/chromium",
        Template::new(
            "browser",
            "--runtime none --with-package chromium --with-package python3-pil \
             --with-package fonts-dejavu-core",
        ),
    ),
];

#[test]
fn gdb_stops_steps_watches_attaches_and_reads_a_core() {
    let job = Job::named("gdb").prepared("cc -g -pthread -o program program.c");
    let session = job.compare(DEBUGGERS.name());
    session.shows("#3  factorial (n=...) at program.c");
    session.shows("$2 = 3.5\n$3 = 3\nThread 3 has target name 'second'");
    session.shows("Old value = 0\nNew value = 24");
    session.shows("$1 = 12.5\nslept: 0, whole time: 1, total: 7");
    session.shows("$1 = \"on the heap\"\n$2 = 25\n$3 = 3");
}

#[test]
fn strace_follows_children_and_threads_and_attaches() {
    let trace = Job::named("strace").compare(DEBUGGERS.name());
    trace.shows("write(1, \"hello\\n\", 6) = 6\nexit_group(0) = ?\n+++ exited with 0 +++");
    trace.shows(" 900 getppid");
    trace.shows("--- stopped by SIGSTOP ---\n--- SIGCONT ---\nrestart_syscall");
}

#[test]
fn the_leak_check_finds_a_leak_and_passes_a_program_without_one() {
    let build =
        "cc -g -fsanitize=address -static-libasan -static-libgcc -pthread -o program program.c";
    let report = Job::named("leaks").prepared(build).compare(DEBUGGERS.name());
    report.shows("no leak\ndone\nstatus 1\nDirect leak of 4242 byte(s) in 1 object(s)");
}

#[test]
fn psutil_top_vmstat_pmap_and_lsof_tell_the_truth() {
    let answers = Job::named("psutil").compare(DEBUGGERS.name());
    answers.shows("called True True True\nwritten 100000\ngrown True\nwaited True\nswitched True");
    answers.shows("pmap: rw-p 1\ntREG\nn/sandbox/held");
}

#[test]
fn chromium_runs_a_page_and_takes_a_screenshot() {
    let Some((_, template)) = BROWSERS.iter().find(|(path, _)| Path::new(path).exists()) else {
        return crate::support::report_skipped("all", "there is no Chromium of Debian's");
    };
    let page = Job::named("chromium").compare(template.name());
    page.shows("The sum is 6</p>\n(400, 300) (255, 0, 0) (0, 255, 0) (0, 0, 255)\ntext True");
}
