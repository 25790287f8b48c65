//! Unpacks images with `fsck.erofs`, and runs programs in them with bubblewrap.

#![allow(dead_code, reason = "each test program uses a part")]

#[path = "../../../tests/support/namespaces.rs"]
pub mod namespaces;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use thawbox_image::Tree;
use thawbox_image::host::SEARCH_PATH;

/// An image, as `fsck.erofs` reads it.
pub struct Unpacked(TempDir);

impl Unpacked {
    pub fn new(tree: &Tree) -> Self {
        let unpacked = Self(TempDir::new().unwrap());
        tree.write_erofs(&File::create(unpacked.image()).unwrap(), &mut |_, _| {}).unwrap();
        let extract = format!("--extract={}", unpacked.root().display());
        succeed(
            Command::new("fsck.erofs").args([&extract, "--preserve-perms"]).arg(unpacked.image()),
        );
        unpacked
    }

    pub fn image(&self) -> PathBuf {
        self.0.path().join("image")
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join("root")
    }

    /// The output of a bash script that sees only the image.
    pub fn bash(&self, script: &str) -> String {
        let mut command = Command::new("bwrap");
        command.args(["--unshare-all", "--uid", "0", "--bind"]).arg(self.root()).arg("/");
        command.args(["--dev", "/dev", "--proc", "/proc", "--chdir", "/sandbox", "--clearenv"]);
        command.args(["--setenv", "PATH", SEARCH_PATH, "--setenv", "LANG", "C.UTF-8"]);
        succeed(command.args(["/bin/bash", "-euo", "pipefail", "-c", script]))
    }
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a shell script on the host, in a folder of the test's.
pub fn prepare(folder: &Path, script: &str) {
    succeed(Command::new("sh").args(["-ec", script]).current_dir(folder));
}
