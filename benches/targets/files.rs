//! Files on a sandbox's disk and in its volumes, beside the same on the host's file system.

use std::path::Path;
use std::time::Duration;

use thawbox::{Command, Options, Sandbox, Volume, VolumeMode};
use thawbox_benches::{default_template, or_in_trial, ours, peers, store, template};

use crate::table::{Samples, Table, interleave, scaled};

const TURNS: usize = 5;
const MEMORY: u64 = 256 << 20;

/// The target for a time, where that for the speed is half of the host's.
const HALF_SPEED: f64 = 2.0;

const MAP: &str = r#"python3 -c 'import mmap, zlib
file = open("big", "rb"); zlib.adler32(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))'"#;

const SMALL_FILES: &str = r#"python3 -c 'import sys
for name in map(str, range(int(sys.argv[1]))):
    with open(name, "w") as file: file.write(name * 200)'"#;

/// A piece of work's name, its shell command and its target.
type Step = (String, String, Option<f64>);

pub fn disk(table: &mut Table) {
    let (mebibytes, names) = or_in_trial((5 << 10, 100_000), (64, 100));
    let large = |what: &str, script: &str, target| {
        (format!("{what} {mebibytes} MiB with `-m 256M`"), script.into(), target)
    };
    let write = format!("dd if=/dev/zero of=big bs=1M count={mebibytes} status=none");
    let steps = [
        large("Write", &write, Some(HALF_SPEED)),
        large("Read, in pieces of 1 MiB,", "dd if=big of=/dev/null bs=1M", Some(HALF_SPEED)),
        large("`cksum` of", "cksum big", Some(HALF_SPEED)),
        large("Map and sum", MAP, None),
        (
            format!("Write {names} small files with `-m 256M`"),
            format!("{SMALL_FILES} {names}"),
            None,
        ),
    ];
    let template = default_template();
    let start = || Sandbox::start_with(&template, Options::default().memory(MEMORY));
    let turn = |_| {
        let ours = in_sandbox(start().unwrap_or_else(|error| panic!("{error}")), &steps);
        let folder = tempfile::tempdir_in(store().path()).expect("the store can be written to");
        [ours, on_host(folder.path(), &steps)]
    };
    report(table, &steps, &Vec::from_iter((0..scaled(TURNS)).map(turn)));
}

pub fn volumes(table: &mut Table) {
    let (mebibytes, names) = or_in_trial((2 << 10, 20_000), (8, 100));
    let folder = tempfile::tempdir_in(store().path()).expect("the store can be written to");
    let prepare = format!(
        "mkdir small large; touch small/file; head -c {mebibytes}M /dev/zero >large/big
        truncate -s 50G large/hole; git init -q large/repository; cd large/repository
        for folder in $(seq {}); do mkdir $folder; (cd $folder; {SMALL_FILES} 20); done
        sleep 1; git add .; git -c user.name=A -c user.email=a@example.org commit -qm all",
        names / 20
    );
    peers::output(peers::process("sh", &["-ec", &prepare]).current_dir(&folder));
    let template = template("git", |recipe| recipe.programs.push("git".into()));
    let start = |name: &str| {
        let volume = Volume::open(folder.path().join(name), ".", VolumeMode::ReadOnly);
        let mounted = volume.and_then(|volume| template.with_volumes([volume]));
        mounted.unwrap_or_else(|error| panic!("{error}"))
    };
    let (small, large) = (start("small"), start("large"));
    let [few, many] = &mut [&small, &large].map(|it| {
        move || ours::in_new_vm(it, Options::default(), &Command::new("true"), "").whole()
    });
    let [few, many] = interleave(20, 5, [few, many]);
    let work = format!("`true`, new VM, with a volume of {names} files and 52 GiB");
    table.compare((&work, &many), ("a volume of one file", &few), 1.1);

    let read = "dd if=big of=/dev/null bs=1M";
    let status = "cd repository; test -z \"$(git --no-optional-locks status --short)\"";
    let steps = [
        (format!("Read {mebibytes} MiB from a volume"), read.into(), Some(HALF_SPEED)),
        ("`cksum` of the same".into(), "cksum big".into(), Some(HALF_SPEED)),
        (format!("`git status` on {names} files in a volume, new VM"), status.into(), Some(3.0)),
    ];
    let turn = |_| {
        let sandbox = Sandbox::start(&large).unwrap_or_else(|error| panic!("{error}"));
        [in_sandbox(sandbox, &steps), on_host(&folder.path().join("large"), &steps)]
    };
    report(table, &steps, &Vec::from_iter((0..scaled(2 * TURNS)).map(turn)));
}

fn in_sandbox(mut sandbox: Sandbox, steps: &[Step]) -> Vec<Duration> {
    let run = |(_, script, _): &Step| {
        ours::check(sandbox.run(Command::new("sh").args(["-c", script])), "").wall_time
    };
    steps.iter().map(run).collect()
}

fn on_host(folder: &Path, steps: &[Step]) -> Vec<Duration> {
    let run = |(_, script, _): &Step| {
        peers::time(peers::process("sh", &["-c", script]).current_dir(folder), "")
    };
    steps.iter().map(run).collect()
}

/// Each turn has the sandbox's times, and then the host's.
fn report(table: &mut Table, steps: &[Step], turns: &[[Vec<Duration>; 2]]) {
    for (index, (work, _, target)) in steps.iter().enumerate() {
        let [ours, host] = [0, 1].map(|side| Samples::of(turns.iter().map(|it| it[side][index])));
        table.compare((work, &ours), ("the host", &host), *target);
    }
}
