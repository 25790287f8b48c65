//! The pairs of a directory descriptor and a path that most file calls take.

use crate::prelude::*;
use crate::process::Thread;
use crate::vfs::{Caller, Follow, Inode, Location, Path};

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
        self.reach_at(dirfd, address, flags).map(|found| found.inode)
    }

    /// The same, with its mount.
    pub(super) fn reach_at(&self, dirfd: i32, address: usize, flags: u32) -> Result<Path> {
        self.reach_as(dirfd, address, flags, |_| {})
    }

    /// The same, for a caller that `adjust` has changed.
    pub(super) fn reach_as(
        &self,
        dirfd: i32,
        address: usize,
        flags: u32,
        adjust: impl FnOnce(&mut Caller),
    ) -> Result<Path> {
        let may_be_empty = flags & AT_EMPTY_PATH != 0;
        let path = if may_be_empty && address == 0 { Vec::new() } else { self.read_path(address)? };
        ensure(may_be_empty || !path.is_empty(), ENOENT)?;
        let mut caller = self.caller_at(dirfd, &path)?;
        adjust(&mut caller);
        if path.is_empty() {
            Ok(caller.start)
        } else {
            caller.reach(&path, Follow::unless(flags & AT_SYMLINK_NOFOLLOW != 0))
        }
    }

    /// Reads a structure that may grow: the program has `size` bytes of it, and its first version had
    /// `least`. What this kernel does not know must be zeros.
    pub(super) fn read_extensible<T: FromBytes + IntoBytes>(
        &self,
        address: usize,
        size: usize,
        least: usize,
    ) -> Result<T> {
        ensure(size >= least, EINVAL)?;
        ensure(size <= PAGE_SIZE, E2BIG)?;
        let mut bytes = self.memory().read_array::<u8>(address, size)?;
        ensure(bytes.iter().skip(size_of::<T>()).all(|&byte| byte == 0), E2BIG)?;
        bytes.resize(size_of::<T>(), 0);
        T::read_from_bytes(&bytes).map_err(|_| EINVAL)
    }

    fn caller_at(&self, dirfd: i32, path: &[u8]) -> Result<Caller> {
        let mut caller = self.caller();
        if dirfd != AT_FDCWD && !path.starts_with(b"/") {
            caller.start = self.process.descriptors().get(dirfd)?.path();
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
    pub fn reach(self, thread: &Thread) -> Result<Path> {
        match self {
            Self::At(dirfd, path, flags) => {
                only_flags(
                    flags,
                    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE,
                )?;
                thread.reach_at(dirfd, path, flags)
            }
            Self::Path(path) => thread.reach_at(AT_FDCWD, path, 0),
            Self::Link(path) => thread.reach_at(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW),
            Self::Held(fd) => Ok(thread.process.descriptors().get(fd)?.path()),
            Self::Open(fd) => Ok(thread.file(fd)?.path()),
        }
    }

    pub fn inode(self, thread: &Thread) -> Result<Rc<Inode>> {
        self.reach(thread).map(|found| found.inode)
    }

    /// The inode, if its mount lets it be changed.
    pub fn changeable(self, thread: &Thread) -> Result<Rc<Inode>> {
        let found = self.reach(thread)?;
        found.mount.ensure_writable().map(|()| found.inode)
    }
}
