//! Looks for programs and files on the host.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::{Error, Result};

/// Where a system keeps its own programs. The user's `PATH` may lead into home folders.
const SYSTEM_FOLDERS: [&str; 6] =
    ["/usr/bin", "/bin", "/usr/sbin", "/sbin", "/usr/local/bin", "/run/current-system/sw/bin"];

/// The system's own program of this name: never one that lies in, or leads into, a home folder.
pub fn find_system_program(name: impl AsRef<Path>) -> Option<PathBuf> {
    let own_home = std::env::home_dir().filter(|home| !Path::new("/usr/bin").starts_with(home));
    let homes = ["/home", "/var/home", "/root"].map(Path::new);
    let is_private = |path: &Path| {
        homes.into_iter().chain(own_home.as_deref()).any(|home| path.starts_with(home))
    };
    let mut candidates = SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(&name));
    candidates
        .find(|path| is_program(path) && path.canonicalize().is_ok_and(|real| !is_private(&real)))
}

/// The program or file that a user means by `name`: as in a shell, a name without a slash is looked
/// up in `PATH`. One that is not found there may be a file in the current folder.
pub fn find_named(name: &Path) -> Result<PathBuf> {
    let mut path = name.to_owned();
    if !name.as_os_str().as_encoded_bytes().contains(&b'/') {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&folders).map(|folder| folder.join(name));
        let found = candidates.find(|path| is_program(path)).or_else(|| find_system_program(name));
        let found = found.or_else(|| name.exists().then_some(path));
        path = found.ok_or_else(|| Error::NoProgram(name.to_owned()))?;
    }
    fs::metadata(&path).and_then(|_| std::path::absolute(&path)).map_err(Error::host(name))
}

/// The paths below `folder` that match a shell pattern, in order.
pub fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    glob::glob(&format!("{folder}/{pattern}")).into_iter().flatten().flatten().collect()
}

/// The names in a folder, sorted so that builds repeat.
pub fn list(folder: &Path) -> Result<Vec<OsString>> {
    let names = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names.map_err(Error::host(folder))?;
    names.sort_unstable();
    Ok(names)
}

pub fn is_readable(path: &Path) -> bool {
    rustix::fs::access(path, Access::READ_OK).is_ok()
}

/// Whether every user of the host may read it. What is not may hold the host's secrets.
pub fn is_public(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|status| status.mode() & 0o004 != 0) && is_readable(path)
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|status| status.is_file() && status.mode() & 0o111 != 0)
}
