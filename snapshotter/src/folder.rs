//! The folder that a snapshot lies in: how its files are put there.
//!
//! Each file appears by a rename, so readers, and the disk after a crash, see all of it or none.
//! A writer holds a shared lock on the folder, which keeps [`tidy`](crate::tidy) out until the
//! snapshot that needs its drafts and links is in place.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat, sendfile};

use crate::format::Layer;
use crate::paths::{DRAFT_PREFIX, names};
use crate::{Error, Result};

/// A folder that is being written to.
pub struct Folder {
    path: PathBuf,
    handle: File,
    syncs: bool,
}

impl Folder {
    /// The folder that is to hold `file`.
    pub fn of(file: &Path) -> Result<Self> {
        let path = file.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let handle = File::open(path).map_err(Error::file("create", file))?;
        // On a file system that has no locks, `tidy` refuses to run.
        while handle.lock_shared().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {}
        Ok(Self { path: path.into(), handle, syncs: true })
    }

    /// Leaves it to the caller to sync the folder, and the file that it [replaces](Self::replace).
    pub fn unsynced(self) -> Self {
        Self { syncs: false, ..self }
    }

    /// Lets `fill` write a new file, then puts it at `path`, durably. Until then `path` is as it was.
    pub fn replace<T>(
        &self,
        path: &Path,
        fill: impl FnOnce(&File) -> Result<T>,
    ) -> Result<(File, T)> {
        let status = self.handle.metadata().map_err(Error::file("create", path))?;
        let draft = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            // It is no more open than its folder, or than the umask allows.
            .permissions(Permissions::from_mode(0o600 | status.mode() & 0o066))
            .tempfile_in(&self.path)
            .map_err(Error::file("create", path))?;
        let value = fill(draft.as_file())?;
        if self.syncs {
            draft.as_file().sync_all().map_err(Error::file("write", path))?;
        }
        let file = draft.persist(path).map_err(Error::file("replace", path))?;
        self.sync().map(|()| (file, value))
    }

    /// Gives `layer` the name `path`, by a hard link or else as a copy. It is durable after `sync`.
    pub fn adopt(&self, layer: &Layer, path: &Path) -> Result<()> {
        if self.link(&layer.file, path).is_ok() {
            return Ok(());
        }
        let stamp = |status: fs::Metadata| Ok((status.len(), status.modified()?));
        let (len, modified) =
            layer.file.metadata().and_then(stamp).map_err(Error::file("read", &layer.path))?;
        let is_copied = fs::metadata(path).and_then(stamp).is_ok_and(|it| it == (len, modified))
            && Layer::open(path).is_ok_and(|copy| copy.id() == layer.id());
        if is_copied {
            return Ok(());
        }
        let fill = |copy: &File| {
            let mut offset = 0;
            while offset < layer.len() {
                let rest = (layer.len() - offset) as usize;
                let sent = sendfile(copy, &layer.file, Some(&mut offset), rest);
                if sent.map_err(Error::file("copy a layer to", path))? == 0 {
                    return Err(Error::Truncated { path: layer.path.clone(), needed: layer.len() });
                }
            }
            copy.set_modified(modified).map_err(Error::file("write", path))
        };
        let (copy, ()) = self.replace(path, fill)?;
        // The caller knows nothing of this file.
        if self.syncs { Ok(()) } else { copy.sync_all().map_err(Error::file("write", path)) }
    }

    /// Makes `path` a hard link to `file`, in place of any other file, which might be damaged.
    pub fn link(&self, file: &File, path: &Path) -> io::Result<()> {
        // Its old name may be gone, or belong to another file.
        let source = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        if link(path).is_ok() || names(path, file) {
            return Ok(());
        }
        let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(&self.path, link)?;
        // Dropping the draft removes its name, which a rename onto the same file leaves in place.
        fs::rename(draft.path(), path)
    }

    pub fn sync(&self) -> Result<()> {
        let synced = if self.syncs { self.handle.sync_all() } else { Ok(()) };
        synced.map_err(Error::file("sync", &self.path))
    }
}
