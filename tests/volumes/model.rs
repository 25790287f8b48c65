//! Seeded random work on a volume must do what it does on the host's own file system.

use thawbox::{Command, Outcome, VolumeMode};

use crate::Folder;

const PROGRAM: &str = include_str!("model.py");

/// `THAWBOX_TEST_SEEDS` asks for more.
fn seeds() -> std::ops::Range<u32> {
    0..std::env::var("THAWBOX_TEST_SEEDS").map_or(3, |count| count.parse().unwrap())
}

fn on_host(folder: &Folder, seed: u32, steps: u32) -> String {
    let mut python = std::process::Command::new("python3");
    python.args(["-c", PROGRAM, &seed.to_string(), &steps.to_string()]).current_dir(&folder.0);
    crate::support::finish(&mut python).stdout()
}

/// The guest and the host take turns in one folder, while a twin gets both their work from the host.
fn check(mode: VolumeMode, seed: u32) {
    let (real, twin) = (Folder::with(""), Folder::with(""));
    let mut sandbox = real.start(mode);
    let mut before = String::new();
    for round in seed * 10..seed * 10 + 4 {
        if mode != VolumeMode::Overlay || before.is_empty() {
            before = on_host(&real, !round, 150);
            assert_eq!(before, on_host(&twin, !round, 150), "seed {seed}");
        }
        let steps = if mode == VolumeMode::ReadOnly { 0 } else { 400 };
        let arguments = ["-c", PROGRAM, &round.to_string(), &steps.to_string()];
        let report = sandbox.run(Command::new("python3").args(arguments)).unwrap();
        assert_eq!(
            report.outcome,
            Outcome::Exited(0),
            "{}",
            String::from_utf8_lossy(&report.stderr)
        );
        let (seen, expected) =
            (String::from_utf8(report.stdout).unwrap(), on_host(&twin, round, steps));
        for (line, (seen, expected)) in seen.lines().zip(expected.lines()).enumerate() {
            assert_eq!(seen, expected, "seed {seed}, round {round}, line {line}");
        }
        assert_eq!(seen.len(), expected.len());
        if round % 2 == 1 {
            sandbox = sandbox.fork().unwrap();
        }
    }
    match mode {
        VolumeMode::ReadWrite => assert_eq!(on_host(&real, 0, 0), on_host(&twin, 0, 0)),
        _ => assert!(before.ends_with(&on_host(&real, 0, 0))),
    }
}

#[test]
fn a_volume_for_reading_shows_what_the_host_has() {
    seeds().for_each(|seed| check(VolumeMode::ReadOnly, seed));
}

#[test]
fn an_overlay_acts_as_a_copy_would() {
    seeds().for_each(|seed| check(VolumeMode::Overlay, seed));
}

#[test]
fn a_volume_for_writing_acts_as_the_folder_itself() {
    seeds().for_each(|seed| check(VolumeMode::ReadWrite, seed));
}
