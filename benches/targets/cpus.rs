//! What a second CPU gains, and what it costs a start.

use std::path::{Path, PathBuf};

use thawbox::{Command, Options, Template};
use thawbox_benches::{
    PYTHON, SUM, SYSTEM_PATH, default_template, is_trial, or_in_trial, ours, peers, profile_folder,
    template,
};

use crate::table::{Table, alternate, interleave};

const TARGET_SPEED_UP: f64 = 1.8;

const PROCESSES: &str = "import os
is_parent = os.fork()
x = 1
for i in range(STEPS * 3): x = (x * 31 + i) % 1_000_003
is_parent and print(os.wait()[1])";

/// That function lets go of the interpreter's lock.
const THREADS: &str = "import hashlib, threading
work = lambda: hashlib.pbkdf2_hmac('sha256', b'key', b'salt', STEPS)
other = threading.Thread(target=work); other.start(); work(); other.join(); print(0)";

/// Each is a script that runs in a copy of `parallel/`, and what it prints last.
const JOBS: [(&str, &str, &str); 3] = [
    ("`make -j2` of a C project", "make --silent --jobs 2 && ./program", "528\n"),
    ("A DuckDB query", "python3 query.py", "1000\n"),
    (
        "`pytest -n 2`",
        "python3 -m pytest -q -n 2 -p no:cacheprovider | grep -o '.. passed'",
        "64 passed\n",
    ),
];

pub fn cpus(table: &mut Table) {
    let default = default_template();
    let life = |cpus, command: &Command, expected| {
        ours::in_new_vm(&default, Options::default().cpus(cpus), command, expected).whole()
    };
    for (work, code) in [("Two busy processes", PROCESSES), ("Two busy threads", THREADS)] {
        let code = Command::code(code.replace("STEPS", or_in_trial("3_000_000", "1000")));
        let [two, one] =
            alternate(7, [&mut || life(2, &code, "0\n"), &mut || life(1, &code, "0\n")]);
        table.compare(
            (&format!("{work}, with 2 CPUs"), &two),
            ("with 1", &one),
            1.0 / TARGET_SPEED_UP,
        );
    }
    let pipeline = Command::new("sh").args(["-c", "seq 1000 | sort -rn | head -n 1"]).clone();
    for (work, command, expected) in
        [("`print(1+1)`", Command::code(SUM.0), SUM.1), ("A short pipeline", pipeline, "1000\n")]
    {
        let [two, one] = interleave(
            40,
            3,
            [&mut || life(2, &command, expected), &mut || life(1, &command, expected)],
        );
        table.compare((&format!("{work} in a new VM with 2 CPUs"), &two), ("with 1", &one), 1.3);
    }
    if !is_trial() {
        beside_the_host(table);
    }
}

fn beside_the_host(table: &mut Table) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("targets/parallel");
    let (environment, template) = prepare(&source);
    let path = format!("{}/bin:{SYSTEM_PATH}", environment.display());
    for (work, script, expected) in JOBS {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        let mut in_sandbox =
            || ours::in_new_vm(&template, Options::default(), &command, expected).whole();
        let mut on_host = || {
            let folder = peers::workdir();
            peers::output(folder.enter(peers::process("cp", &["-RT"]).arg(&source).arg(".")));
            let mut shell = peers::process("taskset", &["--cpu-list", "0,1", "sh", "-c", script]);
            peers::time(folder.enter(shell.env("PATH", &path)), expected)
        };
        let [ours, theirs] = interleave(7, 1, [&mut in_sandbox, &mut on_host]);
        table.compare(
            (&format!("{work}, with 2 CPUs"), &ours),
            ("the host, on 2 cores", &theirs),
            1.3,
        );
    }
}

/// A virtual environment for the host, and a template with the same.
fn prepare(source: &Path) -> (PathBuf, Template) {
    let environment = profile_folder().join("bench-parallel");
    peers::output(peers::process(PYTHON, &["-m", "venv"]).arg(&environment));
    let mut pip = std::process::Command::new(environment.join("bin/pip"));
    peers::output(pip.args(["install", "--quiet", "duckdb", "pytest-xdist"]));
    let template = template("parallel", |recipe| {
        recipe.programs.push("/usr/bin/gcc".into());
        recipe.copies.push((source.into(), ".".into()));
        (recipe.python, recipe.cpus) = (Some(environment.clone()), Some(2));
    });
    (environment, template)
}
