//! What programs pay for running in a sandbox, once it has started.

use std::path::{Path, PathBuf};
use std::time::Duration;

use thawbox::{Command, Options, Sandbox};
use thawbox_benches::{
    PYTHON, SYSTEM_PATH, default_template, is_trial, or_in_trial, ours, peers, template,
};

use crate::table::{Table, alternate};

const JOBS: [&str; 3] = ["pytest", "git", "gcc"];

fn workloads() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads")
}

pub fn programs(table: &mut Table) {
    let template = template("programs", |recipe| {
        recipe.packages.push("python3-pytest".into());
        recipe.programs.extend(["git", "make", "gcc"].map(|name| Path::new("/usr/bin").join(name)));
        recipe.copies.push((workloads(), "/workloads".into()));
        recipe.env.insert("PATH".into(), SYSTEM_PATH.into());
    });
    let in_sandbox = |command: &Command, expected: &str| {
        ours::in_new_vm(&template, Options::default(), command, expected).whole()
    };

    let steps = or_in_trial(10_000_000, 1000);
    let code = &format!("x = 1\nfor i in range({steps}): x = (x * 31 + i) % 1_000_003\nprint(x)");
    let mut native = peers::process(PYTHON, &["-c", code]);
    let answer = output_of(&mut native);
    let [ours, theirs] = alternate(
        7,
        [&mut || in_sandbox(Command::new("python3").args(["-c", code]), &answer), &mut || {
            peers::time(&mut native, &answer)
        }],
    );
    table.compare(("Pure computation in Python", &ours), ("the host", &theirs), 1.05);

    let gvisor_absence = peers::failure(&mut peers::gvisor(&["true"]));
    for job in JOBS {
        let is_too_slow = is_trial() && job == "git";
        let too_slow = is_too_slow.then(|| "under gVisor it is too slow for a trial".to_owned());
        let gvisor_failure = gvisor_absence.clone().or(too_slow);
        let (work, argv) = (format!("The {job} job"), ["sh", "job.sh"]);
        let answer = in_copy_of(job, &mut peers::process("sh", &argv[1..]), output_of);
        let on = |mut peer| in_copy_of(job, &mut peer, |peer| peers::time(peer, &answer));
        let mut command = Command::new("sh");
        command.arg("job.sh").workdir(Path::new("/workloads").join(job));
        let [ours, native, gvisor] = alternate(
            3,
            [
                &mut || in_sandbox(&command, &answer),
                &mut || on(peers::process("sh", &argv[1..])),
                &mut || {
                    if gvisor_failure.is_none() { on(peers::gvisor(&argv)) } else { Duration::ZERO }
                },
            ],
        );
        match &gvisor_failure {
            None => table.compare((&work, &ours), ("gVisor", &gvisor), 1.0),
            Some(reason) => table.skip(&work, reason),
        }
        table.compare((&work, &ours), ("the host", &native), None);
    }
}

/// A job writes in its folder, so each peer's run gets a fresh copy.
fn in_copy_of<T>(
    job: &str,
    peer: &mut std::process::Command,
    run: impl FnOnce(&mut std::process::Command) -> T,
) -> T {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("Cargo made the folder");
    peers::time(peers::process("cp", &["-R"]).arg(workloads().join(job)).arg(scratch.path()), "");
    run(peer.current_dir(scratch.path().join(job)).env("HOME", scratch.path()))
}

/// The last line of a peer's output, which the others must match.
fn output_of(command: &mut std::process::Command) -> String {
    peers::output(command).lines().last().expect("the work prints something").to_owned() + "\n"
}

pub fn scaling(table: &mut Table) {
    let template = default_template();
    for (kind, count) in [("files", 3000), ("processes", 50), ("mappings", 3000)] {
        let count = or_in_trial(count, 2);
        let time = |count: u32| {
            let mut command = Command::code(include_str!("scaling.py"));
            let mut sandbox = Sandbox::start_with(&template, Options::default().memory(16 << 30));
            let sandbox = sandbox.as_mut().unwrap_or_else(|error| panic!("{error}"));
            let report = ours::check(sandbox.run(command.args([kind, &count.to_string()])), "\n");
            let nanoseconds = String::from_utf8_lossy(&report.stdout).trim().parse();
            Duration::from_nanos(nanoseconds.expect("the program prints its time"))
        };
        let [many, few] = alternate(3, [&mut || time(10 * count), &mut || time(count)]);
        let (work, peer) = (format!("{} {kind}", 10 * count), format!("{count} {kind}"));
        // Growth by 10 is the aim; caches that overflow add to it, and a square would give 100.
        table.compare((&work, &many), (&peer, &few), 20.0);
    }
}
