//! The pairs of a directory descriptor and a path that most file calls take.

use crate::prelude::*;
use crate::process::Thread;
use crate::vfs::{Caller, Follow, Inode, Location};

impl Thread {
    /// The path at `address`, and the caller for whom it starts at `dirfd`.
    pub(super) fn path_at(&self, dirfd: i32, address: usize) -> Result<(Caller, Vec<u8>)> {
        let path = self.read_path(address)?;
        ensure(!path.is_empty(), ENOENT)?;
        Ok((self.caller_at(dirfd, &path)?, path))
    }

    pub(super) fn locate_at(&self, dirfd: i32, address: usize) -> Result<(Caller, Location)> {
        let (caller, path) = self.path_at(dirfd, address)?;
        caller.locate(&path).map(|location| (caller, location))
    }

    /// The inode that the pair names, under `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    pub(super) fn resolve_at(&self, dirfd: i32, address: usize, flags: u32) -> Result<Rc<Inode>> {
        self.resolve_as(dirfd, address, flags, |_| {})
    }

    /// The same, for a caller that `adjust` has changed.
    pub(super) fn resolve_as(
        &self,
        dirfd: i32,
        address: usize,
        flags: u32,
        adjust: impl FnOnce(&mut Caller),
    ) -> Result<Rc<Inode>> {
        let may_be_empty = flags & AT_EMPTY_PATH != 0;
        let path = if may_be_empty && address == 0 { Vec::new() } else { self.read_path(address)? };
        ensure(may_be_empty || !path.is_empty(), ENOENT)?;
        let mut caller = self.caller_at(dirfd, &path)?;
        adjust(&mut caller);
        if path.is_empty() {
            Ok(caller.start)
        } else {
            caller.resolve(&path, Follow::unless(flags & AT_SYMLINK_NOFOLLOW != 0))
        }
    }

    fn caller_at(&self, dirfd: i32, path: &[u8]) -> Result<Caller> {
        let mut caller = self.caller();
        if dirfd != AT_FDCWD && !path.starts_with(b"/") {
            caller.start = self.process.descriptors().get(dirfd)?.inode.clone();
        }
        Ok(caller)
    }
}

/// A file that a call names by a path or by an open descriptor.
#[derive(Clone, Copy)]
pub enum FileRef {
    /// A directory descriptor, a path's address, and `AT_` flags.
    At(i32, usize, u32),
    Path(usize),
    /// A path whose last symbolic link is not followed.
    Link(usize),
    Open(i32),
    /// A descriptor that may have been opened with `O_PATH`.
    Held(i32),
}

impl FileRef {
    pub fn inode(self, thread: &Thread) -> Result<Rc<Inode>> {
        match self {
            Self::At(dirfd, path, flags) => {
                only_flags(
                    flags,
                    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE,
                )?;
                thread.resolve_at(dirfd, path, flags)
            }
            Self::Path(path) => thread.resolve_at(AT_FDCWD, path, 0),
            Self::Link(path) => thread.resolve_at(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW),
            Self::Held(fd) => Ok(thread.process.descriptors().get(fd)?.inode.clone()),
            Self::Open(fd) => Ok(thread.file(fd)?.inode.clone()),
        }
    }
}
