//! Files that get a name only once they are whole, so that a killed writer leaves nothing behind.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::Arg;

/// An ordinary user can name such a file only by its path there.
static HAS_PROC: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/self/fd").exists());

/// A new file on the file system of `folder`, which is relative to `base`. `None` where there are
/// no unnamed files, as on NFS and FAT. `access` is `WRONLY` or `RDWR`.
pub fn create(
    base: impl AsFd,
    folder: impl Arg,
    access: OFlags,
    mode: Mode,
) -> io::Result<Option<File>> {
    if !*HAS_PROC {
        return Ok(None);
    }
    match rustix::fs::openat(base, folder, OFlags::TMPFILE | OFlags::CLOEXEC | access, mode) {
        Err(Errno::OPNOTSUPP) => Ok(None),
        opened => Ok(Some(opened?.into())),
    }
}

/// Gives the file a path, relative to `base`, that must be vacant.
pub fn name(file: &File, base: impl AsFd, path: impl Arg) -> io::Result<()> {
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, own, base, path, AtFlags::SYMLINK_FOLLOW)?)
}
