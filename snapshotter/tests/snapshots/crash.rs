//! Writers that are killed, or find the disk full, at each system call that changes a folder.
//!
//! `strace` does both to an ordinary writer, so the library has no hooks for it.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use libtest_mimic::Trial;
use tempfile::TempDir;
use thawbox_snapshotter::{Draft, Mode, Result, Snapshot, tidy};

use crate::fixture::{Fixture, layer, layered, names_in, pattern, restored};

const CHILD: &str = "THAWBOX_TEST_CRASH";
const CALLS: &str = "trace=/^(flock|open|pwrite|sendfile|fsync|link|rename|unlink|utimensat)";
const PAGES: u32 = 400;
/// Enough for more than one write.
const CHANGED: std::ops::Range<u32> = 0..300;

/// A name, and a way to write the same memory to a path, given the parent.
type Case = (&'static str, fn(&Snapshot, &Path) -> Result<Snapshot>);

const CASES: &[Case] = &[
    ("whole", |_, path| Draft::of(&layered(&pattern(PAGES), CHANGED)).finish(path)),
    ("linked", |parent, path| layer(parent, CHANGED).finish(path)),
    ("copied", |parent, path| layer(&layer(parent, [0]).finish_unnamed()?, CHANGED).finish(path)),
    ("saved", |parent, path| layer(parent, CHANGED).finish_unnamed()?.save(path)),
];

pub fn trials() -> impl Iterator<Item = Trial> {
    let can_trace = Command::new("strace").arg("true").output().is_ok_and(|it| it.status.success());
    CASES.iter().map(move |&(name, _)| {
        let run = move || {
            the_old_or_the_new_is_whole(name);
            Ok(())
        };
        Trial::test(format!("crash::{name}"), run).with_ignored_flag(!can_trace)
    })
}

pub fn run_if_child() {
    let Ok(wanted) = env::var(CHILD) else { return };
    let (_, write) = CASES.iter().find(|(name, _)| *name == wanted).unwrap();
    let paths = Vec::from_iter(env::args_os().skip(1).map(PathBuf::from));
    let outcome = write(&Snapshot::open(&paths[0]).unwrap(), &paths[1]);
    std::process::exit(outcome.inspect_err(|error| println!("{error}")).is_err().into());
}

fn the_old_or_the_new_is_whole(case: &str) {
    let (parent, old_parent) = (Fixture::new(PAGES, &[]), Fixture::new(10, &[]));
    let (old, new) = (layered(&old_parent.memory, [1]), layered(&parent.memory, CHANGED));

    // Replaces a layer, and says whether the new snapshot is in its place.
    let attempt = |tampering: &str| -> (Output, bool) {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("it.snap");
        layer(&old_parent.open(), [1]).finish(&path).unwrap();
        let mut writer = Command::new("strace");
        writer.args(["-e", CALLS, "-e", tampering]).arg(env::current_exe().unwrap());
        let output = writer.args([&parent.path, &path]).env(CHILD, case).output().unwrap();

        // A writer that lived has cleared its drafts away, unless that is what failed.
        let has_drafts = names_in(&folder).iter().any(|name| name.starts_with('.'));
        assert!(!has_drafts || tampering.contains("KILL") || tampering.contains("unlink"));
        tidy(&folder).unwrap();
        let snapshot = Snapshot::open(&path).unwrap();
        let memory = restored(&snapshot, Mode::Auto);
        assert!(memory == old || memory == new, "{tampering}");
        snapshot.verify().unwrap();
        let lasting = names_in(&folder).into_iter().filter(|name| !name.ends_with(".flat"));
        assert_eq!(lasting.count(), snapshot.files().len(), "{tampering}");
        fs::remove_dir_all(&folder).unwrap();
        (output, memory == new)
    };

    let trace = String::from_utf8(attempt(CALLS).0.stderr).unwrap();
    is_synced_around_the_rename(&trace);
    let mut survivors = Vec::new();
    for (call, nth) in steps(&trace) {
        let (killed, is_new) = attempt(&format!("inject={call}:signal=KILL:when={nth}"));
        assert_eq!(killed.status.signal(), Some(libc::SIGKILL), "{call} {nth}");
        survivors.push(is_new);

        let (full, is_new) = attempt(&format!("inject={call}:error=ENOSPC:when={nth}"));
        let message = String::from_utf8_lossy(&full.stdout);
        let is_honest =
            if full.status.success() { is_new } else { message.contains("No space left") };
        assert!(is_honest, "{call} {nth}: {message}");
    }
    // One step turns the old into the new.
    assert!(survivors.is_sorted() && survivors.first() < survivors.last(), "{survivors:?}");
}

/// Each call from the folder's lock on, with its place among the calls of its name.
fn steps(trace: &str) -> Vec<(&str, usize)> {
    let mut counts = HashMap::new();
    let calls = trace.lines().filter_map(|line| Some(line.split_once('(')?.0));
    let numbered =
        calls.map(|call| (call, *counts.entry(call).and_modify(|n| *n += 1).or_insert(1)));
    numbered.skip_while(|&(call, _)| call != "flock").collect()
}

/// A kill cannot show what a power cut would lose, but the order of the calls does.
fn is_synced_around_the_rename(trace: &str) {
    let lines = Vec::from_iter(trace.lines());
    let is_rename = |line: &&str| line.starts_with("rename") && line.contains("/it.snap\"");
    let at = lines.iter().position(is_rename).unwrap();
    assert!(lines[at - 1].starts_with("fsync") && lines[at + 1].starts_with("fsync"), "{trace}");
}
