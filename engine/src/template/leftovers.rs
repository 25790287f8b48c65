//! Clearing away what a killed writer has left.
//!
//! Whatever a writer has under way shows in `staging/`, under a lock that dies with it. So one look
//! at that folder, which is normally empty, tells whether there is anything to do.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tempfile::NamedTempFile;

use super::{Store, names_in};
use crate::{Error, Result};

/// No template's name begins so.
const MARKER_PREFIX: &str = ".draft-";

/// Stands in `staging/` for layers that no template has yet. It is its own lock.
pub fn marker(staging: &Path) -> Result<NamedTempFile> {
    let marker = NamedTempFile::with_prefix_in(MARKER_PREFIX, staging);
    (marker.and_then(|marker| marker.as_file().lock().map(|()| marker)))
        .map_err(Error::file("write in", staging))
}

/// Whether this lock's last holder has removed its file, after which it keeps nobody out.
pub fn is_removed(lock: &File) -> bool {
    lock.metadata().is_ok_and(|status| status.nlink() == 0)
}

impl Store {
    /// For readers, who need not be able to write: what stays, the next one removes.
    pub(super) fn clear_leftovers(&self) {
        if let Ok(true) = self.clear_staging(None) {
            let _ = self.layers().and_then(|layers| layers.sweep());
        }
    }

    /// Removes what killed writers left, and what stands under the name that the caller has locked.
    /// Says whether there was any.
    pub(super) fn clear_staging(&self, locked: Option<&str>) -> Result<bool> {
        let (staging, mut has_removed) = (self.path().join("staging"), false);
        for name in names_in(&staging)? {
            let path = staging.join(&name);
            let is_marker = name.as_bytes().starts_with(MARKER_PREFIX.as_bytes());
            let locks = if is_marker { staging.clone() } else { self.path().join("locks") };
            let lock = File::open(locks.join(&name));
            if name.to_str() == locked
                || lock.as_ref().is_ok_and(|lock| lock.try_lock().is_ok() && !is_removed(lock))
            {
                // If it is in the way, the next step says so.
                has_removed |=
                    if is_marker { fs::remove_file(path) } else { fs::remove_dir_all(path) }
                        .is_ok();
            }
        }
        Ok(has_removed)
    }
}
