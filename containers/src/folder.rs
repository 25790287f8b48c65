//! Reads a host folder as a root file system.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};
use thawbox::image::{
    Content, Device, Kind, Metadata, Node, Timestamp, Tree, is_attribute_of_root, read_attributes,
};

use crate::limits::Quota;
use crate::{Error, Result};

/// A chroot may have the host's mounted here, and the guest has its own.
const KERNEL_FOLDERS: [&str; 3] = ["dev", "proc", "sys"];

/// Visits `root` and all below it in order, each with its path from there. No link is followed.
pub fn walk(root: &Path, mut visit: impl FnMut(&Path, &fs::Metadata) -> Result<()>) -> Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(below) = pending.pop() {
        let path = root.join(&below);
        let status = fs::symlink_metadata(&path).map_err(Error::file("read", &path))?;
        visit(&below, &status)?;
        if status.is_dir() && !KERNEL_FOLDERS.iter().any(|name| below == Path::new(name)) {
            let names = fs::read_dir(&path).and_then(|entries| {
                entries.map(|entry| Ok(below.join(entry?.file_name()))).collect()
            });
            let mut names: Vec<_> = names.map_err(Error::file("read", &path))?;
            names.sort();
            pending.extend(names.into_iter().rev());
        }
    }
    Ok(())
}

/// What is this user's becomes root's, as when a root is made without privileges.
pub fn read(root: &Path, quota: &Quota) -> Result<Tree> {
    let (mut tree, mut first_names) = (Tree::new(), HashMap::new());
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    walk(root, |below, status| {
        quota.add_file()?;
        let (path, kind) = (root.join(below), status.file_type());
        if !kind.is_dir() && !kind.is_socket() && status.nlink() > 1 {
            let first = first_names.entry((status.dev(), status.ino())).or_insert(below.to_owned());
            if first != below {
                return Ok(tree.hard_link(first, below)?);
            }
        }
        let device = Device {
            major: rustix::fs::major(status.rdev()),
            minor: rustix::fs::minor(status.rdev()),
        };
        let kind = match kind {
            _ if kind.is_dir() => Kind::Folder,
            _ if kind.is_file() => {
                quota.add_bytes(status.len())?;
                Kind::File(Content::host(&path)?)
            }
            _ if kind.is_symlink() => {
                Kind::Symlink(fs::read_link(&path).map_err(Error::file("read", &path))?)
            }
            _ if kind.is_fifo() => Kind::Fifo,
            _ if kind.is_char_device() => Kind::CharDevice(device),
            _ if kind.is_block_device() => Kind::BlockDevice(device),
            _ => return Ok(()),
        };
        let metadata = Metadata {
            mode: (status.mode() & 0o7777) as u16,
            uid: if status.uid() == user { 0 } else { status.uid() },
            gid: if status.gid() == group { 0 } else { status.gid() },
            modified: Timestamp::modified(status),
        };
        let attributes =
            read_attributes(&path, is_attribute_of_root).map_err(Error::file("read", &path))?;
        quota.add_attributes(&attributes)?;
        Ok(tree.insert(below, Node { kind, metadata, attributes })?)
    })?;
    Ok(tree)
}
