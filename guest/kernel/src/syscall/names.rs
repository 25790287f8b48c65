//! Making, removing and moving names, and choosing where paths start.

use super::at::FileRef;
use crate::fs::special;
use crate::io::Sink;
use crate::prelude::*;
use crate::process::Thread;
use crate::vfs::{NewInode, Pages, Path};

fn create(thread: &Thread, dirfd: i32, path: usize, mode: u32, new: NewInode) -> Result {
    let (caller, at) = thread.locate_at(dirfd, path)?;
    caller.create(&at, mode, new).map(drop)
}

pub fn mkdir(thread: &Thread, dirfd: i32, path: usize, mode: u32) -> Result {
    create(thread, dirfd, path, S_IFDIR | mode & 0o1777, NewInode::Directory)
}

pub fn mknod(thread: &Thread, dirfd: i32, path: usize, mode: u32, device: u32) -> Result {
    let kind = if mode & S_IFMT == 0 { S_IFREG } else { mode & S_IFMT };
    let new = match kind {
        S_IFREG => NewInode::File(Pages::default()),
        S_IFDIR => return Err(EPERM),
        S_IFCHR | S_IFBLK if !thread.process.credentials().can(CAP_MKNOD) => return Err(EPERM),
        _ => NewInode::Special(special(kind, device).ok_or(EINVAL)?),
    };
    create(thread, dirfd, path, kind | mode & 0o7777, new)
}

pub fn symlink(thread: &Thread, target: usize, dirfd: i32, path: usize) -> Result {
    let target = thread.read_path(target)?;
    ensure(!target.is_empty(), ENOENT)?;
    create(thread, dirfd, path, S_IFLNK | 0o777, NewInode::Symlink(target.into()))
}

pub fn link(
    thread: &Thread,
    old_dirfd: i32,
    old: usize,
    new_dirfd: i32,
    new: usize,
    flags: u32,
) -> Result {
    only_flags(flags, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
    let follow = if flags & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
    let inode = thread.reach_at(old_dirfd, old, flags | follow)?;
    let (caller, at) = thread.locate_at(new_dirfd, new)?;
    caller.link(&inode, &at)
}

pub fn unlink(thread: &Thread, dirfd: i32, path: usize, flags: u32) -> Result {
    only_flags(flags, AT_REMOVEDIR)?;
    let (caller, at) = thread.locate_at(dirfd, path)?;
    caller.remove(&at, flags != 0)
}

pub fn rename(
    thread: &Thread,
    old_dirfd: i32,
    old: usize,
    new_dirfd: i32,
    new: usize,
    flags: u32,
) -> Result {
    ensure(matches!(flags, 0 | RENAME_NOREPLACE | RENAME_EXCHANGE), EINVAL)?;
    let (caller, from) = thread.locate_at(old_dirfd, old)?;
    caller.rename(&from, &thread.locate_at(new_dirfd, new)?.1, flags)
}

pub fn readlink(
    thread: &Thread,
    dirfd: i32,
    path: usize,
    address: usize,
    size: i32,
) -> Result<usize> {
    ensure(size > 0, EINVAL)?;
    let is_empty = thread.read::<u8>(path)? == 0;
    let target = thread.resolve_at(dirfd, path, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?.link_target();
    thread
        .buffer(address, size as usize)?
        .put_some(&target.map_err(|errno| if is_empty { ENOENT } else { errno })?)
}

fn searchable_directory(thread: &Thread, file: FileRef) -> Result<Path> {
    let inode = file.reach(thread)?;
    ensure(inode.is_directory(), ENOTDIR)?;
    inode.ensure_permitted(&thread.process.credentials(), X_OK).map(|()| inode)
}

pub fn chdir(thread: &Thread, file: FileRef) -> Result {
    let found = searchable_directory(thread, file)?;
    thread.process.change_directories(&|caller| caller.start = found.clone());
    Ok(())
}

pub fn chroot(thread: &Thread, path: usize) -> Result {
    let inode = searchable_directory(thread, FileRef::Path(path))?;
    ensure(thread.process.credentials().has(CAP_SYS_CHROOT), EPERM)?;
    thread.process.change_directories(&|caller| caller.root = inode.clone());
    Ok(())
}

pub fn getcwd(thread: &Thread, address: usize, size: usize) -> Result<usize> {
    let caller = thread.caller();
    ensure(caller.start.metadata().links > 0, ENOENT)?;
    let unreachable = |path| [b"(unreachable)".to_vec(), path].concat();
    let mut path = caller.start.text_below(&caller.root).unwrap_or_else(unreachable);
    path.push(0);
    ensure(path.len() <= PATH_MAX as usize, ENAMETOOLONG)?;
    ensure(path.len() <= size, ERANGE)?;
    thread.write(address, &path[..]).map(|()| path.len())
}

pub fn umask(thread: &Thread, mask: u32) -> Result<u32> {
    let old = thread.process.caller.borrow().umask;
    thread.process.change_directories(&|caller| caller.umask = mask & 0o777);
    Ok(old)
}
