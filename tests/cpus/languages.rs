//! The runtimes that make most of several CPUs. Both programs do the same.

use std::process::Command;

use tempfile::TempDir;

use crate::PATIENCE;
use crate::support::{Home, prepare, report_skipped};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cpus");

/// Runs a command among the files of `folder`.
fn agrees(home: &Home, template: &str, folder: &TempDir, command: &[&str]) {
    let (count, bytes) = (50 * (0..16).sum::<u32>(), 16 * (10 * (0..500).sum::<u32>() + 6));
    for cpus in ["2", "4", "8"] {
        let options =
            ["run", "-T", template, "--cpus", cpus, "--timeout", PATIENCE, "--copy-in=.:."];
        let finished = home.thawbox_in(folder, &[&options, command].concat());
        assert_eq!(finished.stdout(), format!("{cpus} {count} {bytes}\n"));
    }
}

#[test]
fn goroutines_share_their_work() {
    let (folder, cache) = (TempDir::new().unwrap(), concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
    prepare(&folder, &format!("CGO_ENABLED=0 GOCACHE='{cache}' go build '{HERE}/crowd.go'"));
    agrees(Home::shared(), "default", &folder, &["./crowd"]);
}

#[test]
fn javas_threads_share_their_work() {
    if Command::new("javac").arg("-version").output().is_err() {
        return report_skipped("all", "this host has no javac");
    }
    let (home, folder) = (Home::empty(), TempDir::new().unwrap());
    prepare(&folder, &format!("javac -d . '{HERE}/Crowd.java'"));
    home.thawbox(&["build", "java", "--runtime", "none", "--with", "java"]).status(0);
    agrees(&home, "java", &folder, &["java", "Crowd"]);
}
