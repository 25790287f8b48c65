//! rustup's `cargo` and `rustc` are stubs, which choose a toolchain when they start.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Error, Result};

/// The program of the default toolchain that `path` stands for, or `path` itself if it is no stub.
pub fn resolve(path: PathBuf) -> Result<PathBuf> {
    let rustup = path.with_file_name("rustup");
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    if path == rustup || identity(&path) != identity(&rustup) {
        return Ok(path);
    }
    let mut which = Command::new(&rustup);
    which.arg("which").args(path.file_name()).env("RUSTUP_AUTO_INSTALL", "0");
    // A project's folder could name any other as its toolchain, and so have it copied.
    let output = which.current_dir("/").stdin(Stdio::null()).output();
    match output.map_err(Error::host(&rustup))? {
        output if output.status.success() => {
            Ok(OsStr::from_bytes(output.stdout.trim_ascii_end()).into())
        }
        _ => Err(Error::Dependency { program: path, needs: "a rustup toolchain".into() }),
    }
}
