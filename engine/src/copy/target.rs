//! Writes a hostile guest's entries below one host folder.
//!
//! Every path is walked from the folder's descriptor, one name at a time and never through a link,
//! and no existing file is opened. So neither the guest's links nor the host's can steer a write.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, XattrFlags};
use rustix::io::Errno;
use thawbox_image::Attributes;
use thawbox_snapshotter::unnamed;
use thawbox_volumes::{completes_repository, is_bare_repository, stays_inside};

use super::{Reason, is_repository};
use crate::{Entry, EntryKind};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Why an entry was left out, if it was.
type Written = io::Result<Option<Reason>>;

/// A file's extended attributes, and its bytes.
type Content<'a> = (&'a Attributes, &'a mut dyn Read);

pub struct Target {
    root: OwnedFd,
    overwrite: bool,
    /// The user has named what is copied, so it may be a repository, or a part of one.
    is_named: bool,
    /// The device and inode of each file made here: all that a hard link may name.
    own_files: HashSet<(u64, u64)>,
}

impl Target {
    /// The path is the user's own, so links in it are followed.
    pub fn open(folder: &Path, overwrite: bool, is_named: bool) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let root = rustix::fs::open(Path::new(".").join(folder), FOLDER, Mode::empty())?;
        let is_named = is_named || is_bare_repository(&root);
        Ok(Self { root, overwrite, is_named, own_files: HashSet::new() })
    }

    /// Writes `entry` at `path`.
    pub fn write(&mut self, path: &[u8], entry: &Entry, content: Content) -> Written {
        let (folder, name) = match self.walk(path)? {
            Ok(found) => found,
            Err(reason) => return Ok(Some(reason)),
        };
        if !self.is_named && completes_repository(&folder, name) {
            return Ok(Some(Reason::Repository));
        }
        let existing = match rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            status => Some(FileType::from_raw_mode(status?.st_mode)),
        };
        match (&entry.kind, existing) {
            (EntryKind::Fifo | EntryKind::Removed, _) => return Ok(Some(Reason::Special)),
            (EntryKind::Folder, Some(FileType::Directory)) => return Ok(None),
            (EntryKind::Folder, Some(_)) | (_, Some(FileType::Directory)) => {
                return Ok(Some(Reason::InTheWay));
            }
            (_, Some(_)) if !self.overwrite => return Ok(Some(Reason::Exists)),
            (_, None) => return self.create(&folder, name, path, entry, content),
            (_, Some(_)) => {}
        }
        let draft = draft_name();
        let skipped = self.create(&folder, draft.as_bytes(), path, entry, content)?;
        if skipped.is_none() {
            let renamed = rustix::fs::renameat(&folder, &draft, &folder, name);
            // It is still there after a failure, and if both names were of one file.
            let _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty());
            renamed?;
        }
        Ok(skipped)
    }

    /// Makes `name`, which must be vacant, and leaves nothing if it fails.
    fn create(
        &mut self,
        folder: &OwnedFd,
        name: &[u8],
        path: &[u8],
        entry: &Entry,
        (attributes, content): Content,
    ) -> Written {
        let mode = |least: u16| Mode::from_raw_mode((entry.mode & 0o777 | least).into());
        match &entry.kind {
            EntryKind::Folder => rustix::fs::mkdirat(folder, name, mode(0o700))?,
            EntryKind::File { .. } => {
                let file = create_file(folder, name, mode(0o400), content)?;
                set_attributes(&file, attributes)?;
                // Not every file system keeps times, and the content is what matters.
                let since_1970 = Duration::from_nanos(entry.modified.max(0).unsigned_abs());
                let _ = file.set_modified(SystemTime::UNIX_EPOCH + since_1970);
                let status = rustix::fs::fstat(&file)?;
                self.own_files.insert((status.st_dev, status.st_ino));
            }
            // A later copy to the link's own name would follow it.
            EntryKind::Symlink { target } if target.split(|&it| it == b'/').any(is_repository) => {
                return Ok(Some(Reason::Repository));
            }
            EntryKind::Symlink { target } if stays_inside(path, target) => {
                rustix::fs::symlinkat(&target[..], folder, name)?;
            }
            EntryKind::Symlink { .. } => return Ok(Some(Reason::LeadsOutside)),
            EntryKind::HardLink { target } => {
                let Some((from, old)) =
                    self.walk(target)?.ok().filter(|(from, old)| self.is_own(from, old))
                else {
                    return Ok(Some(Reason::LeadsOutside));
                };
                match rustix::fs::linkat(from, old, folder, name, AtFlags::empty()) {
                    // FAT has no hard links, and the first Landlock allows none between folders.
                    // The receiver then asks for the content.
                    Err(Errno::PERM | Errno::XDEV | Errno::MLINK) => {
                        return Ok(Some(Reason::LeadsOutside));
                    }
                    linked => linked?,
                }
            }
            EntryKind::Fifo | EntryKind::Removed => return Ok(Some(Reason::Special)),
        }
        Ok(None)
    }

    fn is_own(&self, folder: &OwnedFd, name: &[u8]) -> bool {
        rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|status| {
            // An inode's number is used again once its file has been overwritten.
            FileType::from_raw_mode(status.st_mode) == FileType::RegularFile
                && self.own_files.contains(&(status.st_dev, status.st_ino))
        })
    }

    /// The folder that holds `path`, and its last name, if only real folders lead there.
    fn walk<'p>(&self, path: &'p [u8]) -> io::Result<Result<(OwnedFd, &'p [u8]), Reason>> {
        let mut names = path.split(|&byte| byte == b'/');
        if names.clone().any(|name| matches!(name, b"" | b"." | b"..")) {
            return Ok(Err(Reason::NoFolder));
        }
        let last = names.next_back().unwrap_or(path);
        let mut folder = self.root.try_clone()?;
        for name in names {
            folder =
                match rustix::fs::openat(&folder, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
                    Err(Errno::NOENT) => return Ok(Err(Reason::NoFolder)),
                    Err(Errno::NOTDIR | Errno::LOOP) => return Ok(Err(Reason::InTheWay)),
                    opened => opened?,
                };
            if !self.is_named && is_bare_repository(&folder) {
                return Ok(Err(Reason::Repository));
            }
        }
        Ok(Ok((folder, last)))
    }
}

fn set_attributes(file: &File, attributes: &Attributes) -> io::Result<()> {
    if attributes.is_empty() {
        return Ok(());
    }
    // Only a file that can be written takes them.
    let mode = Mode::from_raw_mode(rustix::fs::fstat(file)?.st_mode);
    let widened = Some(mode | Mode::WUSR).filter(|&widened| widened != mode);
    widened.map_or(Ok(()), |mode| rustix::fs::fchmod(file, mode))?;
    for (name, value) in attributes {
        match rustix::fs::fsetxattr(file, &name[..], value, XattrFlags::CREATE) {
            // A file system may keep none, or only a few short ones.
            Ok(()) | Err(Errno::NOTSUP | Errno::NOSPC | Errno::RANGE | Errno::TOOBIG) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(widened.map_or(Ok(()), |_| rustix::fs::fchmod(file, mode))?)
}

/// The name appears only with the whole content, even under `SIGKILL`.
fn create_file(
    folder: &OwnedFd,
    name: &[u8],
    mode: Mode,
    content: &mut dyn Read,
) -> io::Result<File> {
    if let Some(mut file) = unnamed::create(folder, ".", OFlags::WRONLY, mode)? {
        io::copy(content, &mut file)?;
        return unnamed::name(&file, folder, name).map(|()| file);
    }
    create_from_draft(folder, name, mode, content)
}

/// For a file system that has no unnamed files. A kill leaves the draft behind.
pub(super) fn create_from_draft(
    folder: &OwnedFd,
    name: &[u8],
    mode: Mode,
    content: &mut dyn Read,
) -> io::Result<File> {
    let (draft, flags) = (draft_name(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL);
    let mut file = File::from(rustix::fs::openat(folder, &draft, flags | OFlags::CLOEXEC, mode)?);
    let named = io::copy(content, &mut file).and_then(|_| {
        match rustix::fs::renameat_with(folder, &draft, folder, name, RenameFlags::NOREPLACE) {
            // NFS cannot rename in that way, and FAT has no links.
            Err(Errno::INVAL) => {
                Ok(rustix::fs::linkat(folder, &draft, folder, name, AtFlags::empty())?)
            }
            renamed => Ok(renamed?),
        }
    });
    let _ = rustix::fs::unlinkat(folder, &draft, AtFlags::empty());
    named.map(|()| file)
}

fn draft_name() -> String {
    format!(".thawbox-{:016x}", RandomState::new().hash_one(()))
}
