//! The folder that a jail has opened for a [`CopyOut`](super::CopyOut).
//!
//! Landlock's rule is on the folder itself and not on its path, so the copy must follow a folder
//! that is renamed, and cannot use another that takes its name.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use thawbox_snapshotter::unnamed;

#[derive(Debug)]
pub struct PinnedFolder {
    folder: File,
    /// Where it was, without links.
    pub path: PathBuf,
    /// The target's name in it, or nothing if it is the target.
    pub below: PathBuf,
}

impl PinnedFolder {
    pub fn open(path: &Path, target: &Path) -> io::Result<Self> {
        let folder =
            File::options().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(path)?;
        let below = target.strip_prefix(path).map_err(io::Error::other)?.into();
        Ok(Self { folder, path: path.into(), below })
    }

    fn is_at(&self, path: &Path) -> bool {
        let identity = |status: fs::Metadata| (status.dev(), status.ino());
        let own = self.folder.metadata().map(identity);
        own.is_ok_and(|own| fs::symlink_metadata(path).map(identity).is_ok_and(|it| it == own))
    }

    /// Its path now, unless it has been removed.
    pub fn find(&self) -> Option<PathBuf> {
        let path = fs::read_link(format!("/proc/self/fd/{}", self.folder.as_raw_fd()));
        [path.ok(), Some(self.path.clone())].into_iter().flatten().find(|path| self.is_at(path))
    }

    /// Another option may have opened what is above it, and a kernel may lack Landlock.
    pub fn is_path_refused(&self) -> bool {
        let tried = fs::create_dir_all(&self.path).and_then(|()| {
            unnamed::create(CWD, &self.path, OFlags::WRONLY, Mode::empty())?;
            Ok(())
        });
        tried.is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    }
}
