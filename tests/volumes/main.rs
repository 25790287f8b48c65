//! Volumes: the host's folders, mounted in a sandbox.

mod branches;
mod changes;
mod command;
mod model;
mod programs;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use thawbox::{Command, Outcome, Sandbox, Session, Template, Volume, VolumeMode};

use self::support::{Finished, Home, default, prepare};

#[track_caller]
fn sh(session: &mut Session, script: &str) -> String {
    let report = session.run(Command::new("bash").args(["-ec", script])).unwrap();
    let [stdout, stderr] = [report.stdout, report.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(report.outcome, Outcome::Exited(0), "{stdout}{stderr}{:?}", report.crash);
    stdout.trim_end().into()
}

/// A folder of the test's on the host.
struct Folder(TempDir);

impl Folder {
    /// One that a shell script has filled.
    fn with(script: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.sh(script);
        folder
    }

    /// Runs a script there, on the host.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        prepare(&self.0, script).trim_end().into()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `thawbox run` from there, with these options and a script for bash.
    fn run(&self, options: &str, script: &str) -> Finished {
        let options = Vec::from_iter(options.split_whitespace());
        let arguments = [&["run"], &options[..], &["--", "bash", "-ec", script]].concat();
        Home::shared().thawbox_in(&self.0, &arguments)
    }

    /// `template` with this folder as its working directory.
    fn mount_in(&self, template: &Template, mode: VolumeMode) -> Template {
        template.with_volumes([Volume::open(&self.0, ".", mode).unwrap()]).unwrap()
    }

    fn start(&self, mode: VolumeMode) -> Sandbox {
        Sandbox::start(&self.mount_in(&default(), mode)).unwrap()
    }
}
