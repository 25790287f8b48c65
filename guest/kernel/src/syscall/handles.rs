//! Naming files by handles, and opening them by those.

use crate::fs::tmpfs::Handle;
use crate::prelude::*;
use crate::process::Thread;
use crate::vfs::{OPEN_FLAGS, Path};

/// A `struct file_handle` starts with the length and the type of what follows.
const HEAD: [u32; 2] = [size_of::<Handle>() as u32, 1];
const MAX_LENGTH: u32 = 128;

pub fn name_to_handle_at(
    thread: &Thread,
    dirfd: i32,
    path: usize,
    address: usize,
    mount_id: usize,
    flags: u32,
) -> Result {
    only_flags(flags, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
    let follow = if flags & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
    let found = thread.reach_at(dirfd, path, flags | follow)?;
    let (handle, room) = (Handle::of(&found)?, thread.read::<u32>(address)?);
    ensure(room <= MAX_LENGTH, EINVAL)?;
    thread.write(mount_id, &found.mount.id)?;
    thread.write(address, &HEAD)?;
    ensure(room >= HEAD[0], EOVERFLOW)?;
    thread.write(address + size_of_val(&HEAD), &handle)
}

pub fn open_by_handle_at(
    thread: &Thread,
    mount_fd: i32,
    address: usize,
    flags: u32,
) -> Result<i32> {
    let caller = thread.caller();
    ensure(caller.credentials.can(CAP_DAC_READ_SEARCH), EPERM)?;
    let head = thread.read::<[u32; 2]>(address)?;
    ensure((1..=MAX_LENGTH).contains(&head[0]), EINVAL)?;
    let near =
        if mount_fd == AT_FDCWD { caller.start.clone() } else { thread.file(mount_fd)?.path() };
    ensure(head == HEAD, ESTALE)?;
    let inode = thread.read::<Handle>(address + size_of_val(&HEAD))?.find(&near)?;
    thread.install(caller.open_found(Path { inode, ..near }, flags & OPEN_FLAGS, 0)?, flags)
}
