//! Starts the host's programs as a sandbox would start its own.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::Access;

/// `program`, found in `path` or else in the user's `PATH`, with the environment that a sandbox has.
///
/// It is looked up here and now. Left to the standard library, that would be on the clock, and with
/// a `fork` of this whole process instead of `posix_spawn`.
pub fn process(program: impl AsRef<OsStr>, path: &str) -> io::Result<Command> {
    let (program, own) = (Path::new(&program), std::env::var_os("PATH").unwrap_or_default());
    let folders = std::env::split_paths(path).chain(std::env::split_paths(&own));
    let runs = |it: &PathBuf| it.is_file() && rustix::fs::access(it, Access::EXEC_OK).is_ok();
    let found = match program.components().count() {
        1 => folders.chain(["/usr/sbin".into()]).map(|folder| folder.join(program)).find(runs),
        _ => Some(program.into()).filter(runs),
    };
    let absent = || format!("{} is not installed", program.display());
    let found = found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, absent()))?;
    let mut command = Command::new(std::path::absolute(found)?);
    command.env_clear().env("PATH", path).env("LANG", "C.UTF-8").stdin(Stdio::null());
    Ok(command)
}
