//! The host's end of a [`CopyOut`], before anything comes.

use std::fs;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use thawbox_snapshotter::unnamed;

use super::pinned::PinnedFolder;
use super::{CopyOut, is_written_as_folder};
use crate::Result;

/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;

impl CopyOut {
    /// Refuses a target that is sure to fail, so that no run is wasted on it, and notes where its
    /// path leads. The copy then fails if a link has come to lead it elsewhere, as one could that an
    /// earlier copy has brought out.
    pub fn checked(self) -> Result<Self> {
        self.check()?;
        Ok(Self { expected: Some(self.resolved()), ..self })
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.expected.as_ref().is_some_and(|expected| *expected != self.resolved()) {
            return Err(self.failure("a link has appeared in that path; copy to another"));
        }
        if leads_to_system(&self.host) {
            return Err(self.failure(
                "it leads into /dev or /proc; copy to a regular file, or have the command print it",
            ));
        }
        if self.host.exists() && !self.host.is_dir() && !self.host.is_file() {
            return Err(self.failure("it is not a regular file or a folder"));
        }
        let is_taken = !self.host.is_dir() && fs::symlink_metadata(&self.host).is_ok();
        if is_taken && !self.overwrite {
            return Err(self.failure("it exists; remove it, or overwrite it (--force)"));
        }
        let mut above = self.host.ancestors().skip(usize::from(is_taken));
        let folder = above.find(|path| path.exists()).unwrap_or(Path::new("."));
        // The dot makes this fail for a file too.
        rustix::fs::access(folder.join("."), rustix::fs::Access::WRITE_OK)
            .map_err(|cause| self.failure(format_args!("{}: {cause}", folder.display())))
    }

    /// Makes and holds the folder below which all will be written, whether a file or a folder comes.
    pub(crate) fn make_folder(&self) -> Result<PathBuf> {
        let host = self.resolved();
        let is_folder = host.is_dir() || is_written_as_folder(&self.host);
        let folder = host.parent().filter(|_| !is_folder).unwrap_or(&host);
        fs::create_dir_all(folder).map_err(|cause| self.failure(cause))?;
        let pinned = PinnedFolder::open(folder, &host).map_err(|cause| self.failure(cause))?;
        self.pinned.get_or_init(|| pinned);
        Ok(folder.into())
    }

    /// Whether it may remove files: the host's, or its own halves where those need a name.
    pub(crate) fn removes_in(&self, folder: &Path) -> bool {
        self.overwrite
            || !matches!(unnamed::create(CWD, folder, OFlags::WRONLY, Mode::empty()), Ok(Some(_)))
    }

    /// The same copy to where its folder is now, if that has been renamed.
    pub(super) fn followed(&self) -> Result<Option<Self>> {
        let Some(pinned) = self.pinned.get() else { return Ok(None) };
        match pinned.find() {
            Some(path) if path == pinned.path => Ok(None),
            Some(path) => {
                let host = path.join(&pinned.below);
                Ok(Some(Self { expected: Some(host.clone()), host, ..self.clone() }))
            }
            None if pinned.is_path_refused() => Err(self.failure(format_args!(
                "{} was removed during the run, and the jail allows no folder in its place; \
                 copy to a folder that stays",
                pinned.path.display()
            ))),
            None => Ok(None),
        }
    }

    fn resolved(&self) -> PathBuf {
        resolve(&self.host)
    }
}

/// `path` without links, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    path.components().fold(std::env::current_dir().unwrap_or_default(), |above, name| {
        let path = match name {
            Component::ParentDir => above.parent().unwrap_or(&above).into(),
            _ => above.join(name),
        };
        path.canonicalize().unwrap_or(path)
    })
}

/// Links are followed one at a time, since a descriptor's can end at an ordinary file.
fn leads_to_system(path: &Path) -> bool {
    let place = |path: &Path| match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => resolve(folder).join(name),
        _ => resolve(path),
    };
    let follow = |link: &PathBuf| Some(place(&link.parent()?.join(fs::read_link(link).ok()?)));
    std::iter::successors(Some(place(path)), follow).take(MAX_LINKS).any(|step| {
        step.starts_with("/proc") || (step.starts_with("/dev") && !step.starts_with("/dev/shm"))
    })
}
