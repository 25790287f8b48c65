//! Making fanotify groups, and marking files for them.

use super::at::FileRef;
use crate::prelude::*;
use crate::process::Thread;
use crate::vfs::File;
use crate::vfs::fanotify::{Fanotify, MASK, Target};

pub fn init(thread: &Thread, flags: u32, file_flags: u32) -> Result<i32> {
    const CLOEXEC: u32 = 1;
    const NONBLOCK: u32 = 2;
    const UNLIMITED_MARKS: u32 = 0x20;
    const REPORT_TID: u32 = 0x100;
    const FILE_FLAGS: u32 = O_APPEND | O_NONBLOCK | O_SYNC | O_CLOEXEC | O_LARGEFILE | O_NOATIME;
    ensure(thread.process.credentials().can(CAP_SYS_ADMIN), EPERM)?;
    only_flags(flags, CLOEXEC | NONBLOCK | UNLIMITED_MARKS | REPORT_TID)?;
    ensure(matches!(file_flags & !FILE_FLAGS, O_RDONLY | O_WRONLY | O_RDWR), EINVAL)?;
    let when = |flag, bits| if flags & flag != 0 { bits } else { 0 };
    let group = Fanotify::new(file_flags, flags & REPORT_TID != 0);
    thread.install(
        File::anonymous("[fanotify]", group, when(NONBLOCK, O_NONBLOCK)),
        when(CLOEXEC, O_CLOEXEC),
    )
}

pub fn mark(thread: &Thread, fd: i32, flags: u32, mask: u64, dirfd: i32, path: usize) -> Result {
    const ADD: u32 = 1;
    const REMOVE: u32 = 2;
    const DONT_FOLLOW: u32 = 4;
    const ONLY_DIRECTORY: u32 = 8;
    const MOUNT: u32 = 0x10;
    const IGNORE: u32 = 0x20;
    const OUTLAST_WRITES: u32 = 0x40;
    const FLUSH: u32 = 0x80;
    const FILE_SYSTEM: u32 = 0x100;
    let (has, action) = (|flag| flags & flag != 0, flags & (ADD | REMOVE | FLUSH));
    only_flags(flags, (FILE_SYSTEM << 1) - 1)?;
    ensure(action.is_power_of_two() && !(has(MOUNT) && has(FILE_SYSTEM)), EINVAL)?;
    ensure(action == FLUSH || mask != 0 && mask & !u64::from(MASK) == 0, EINVAL)?;
    let file = thread.file(fd)?;
    let group = file.downcast::<Fanotify>().ok_or(EINVAL)?;
    let found = match path {
        _ if action == FLUSH => thread.caller().root,
        0 => FileRef::Open(dirfd).reach(thread)?,
        _ => {
            thread.reach_at(dirfd, path, if has(DONT_FOLLOW) { AT_SYMLINK_NOFOLLOW } else { 0 })?
        }
    };
    ensure(found.is_directory() || !has(ONLY_DIRECTORY), ENOTDIR)?;
    found.ensure_permitted(&thread.process.credentials(), R_OK)?;
    let target = match flags & (MOUNT | FILE_SYSTEM) {
        MOUNT => Target::Mount(found.mount.id),
        FILE_SYSTEM => Target::FileSystem(found.superblock.device),
        _ => Target::Inode(found.inode),
    };
    let masks = if has(IGNORE) { [0, mask as u32] } else { [mask as u32, 0] };
    match action {
        ADD => group.add(target, masks, has(OUTLAST_WRITES)),
        REMOVE => group.remove(&target, masks)?,
        _ => group.flush(&target),
    }
    Ok(())
}
