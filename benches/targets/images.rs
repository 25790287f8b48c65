//! Building a template from a container image, beside unpacking the same layers.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use thawbox_benches::{is_trial, peers, profile_folder};

use crate::table::{Amount, Table, alternate};

pub fn images(table: &mut Table) {
    let work = "A build from an image";
    if is_trial() || !rustix::process::geteuid().is_root() {
        return table.skip(work, "debootstrap needs root, and is too slow for a trial");
    }
    let usual = Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian");
    peers::output(script("debian-image").arg(&usual));
    let usual_memory = compare(table, "Debian with Python", &usual, 3);

    for (what, target) in [("bytes", 1.25), ("files", 10.0)] {
        peers::output(script("tenfold-image").arg(&usual).arg(what));
        let image = format!("ten times the {what}");
        let memory = compare(table, &image, &usual.with_file_name(format!("debian-{what}")), 1);
        table.compare(
            (&format!("Peak memory of that build, with {image}"), Amount::bytes(memory)),
            ("the usual image", Amount::bytes(usual_memory)),
            target,
        );
    }
}

fn script(name: &str) -> std::process::Command {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("scripts");
    std::process::Command::new(scripts.join(name))
}

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("Cargo made the folder")
}

/// Returns the most memory that a build held.
fn compare(table: &mut Table, image: &str, folder: &Path, turns: usize) -> u64 {
    let (layout, mut peak) = (folder.join("layout"), 0);
    let mut build = || {
        let home = scratch();
        let mut command = peers::process("time", &["--format=%M", "--output=peak"]);
        command.arg(profile_folder().join("thawbox")).args(["build", "it", "--from"]).arg(&layout);
        let time = after_sync(command.env("THAWBOX_HOME", home.path()).current_dir(&home));
        let kibibytes = fs::read_to_string(home.path().join("peak")).expect("time wrote it");
        peak = peak.max(kibibytes.trim().parse::<u64>().expect("time prints a number") << 10);
        time
    };
    let mut unpack = || {
        let root = scratch();
        // umoci leaves out a layer's last padding, for which tar fails when its work is done.
        let script =
            "for layer; do tar -xf \"$layer\" || [ $? = 2 ]; done; test -x usr/bin/python3.11";
        after_sync(
            peers::process("sh", &["-ec", script, "sh"]).args(layers(&layout)).current_dir(&root),
        )
    };
    let [ours, theirs] = alternate(turns, [&mut build, &mut unpack]);
    table.compare((&format!("A build from an image: {image}"), &ours), ("`tar x`", &theirs), 2.0);
    peak
}

/// Neither side pays for what the other has left to be written.
fn after_sync(command: &mut std::process::Command) -> Duration {
    rustix::fs::sync();
    peers::time(command, "")
}

fn layers(layout: &Path) -> Vec<PathBuf> {
    let read = |path: PathBuf| -> serde_json::Value {
        serde_json::from_slice(&fs::read(path).expect("umoci wrote it")).expect("it is JSON")
    };
    let blob = |entry: &serde_json::Value| {
        layout.join("blobs").join(entry["digest"].as_str().expect("it has one").replace(':', "/"))
    };
    let manifest = read(blob(&read(layout.join("index.json"))["manifests"][0]));
    manifest["layers"].as_array().expect("it has layers").iter().map(blob).collect()
}
