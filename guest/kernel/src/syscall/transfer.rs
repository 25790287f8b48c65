//! Reading, writing and seeking.

use crate::mm::UserBuffer;
use crate::prelude::*;
use crate::process::Thread;

/// The offset that stands for the file's own position.
pub const CURRENT: i64 = -1;

pub(super) fn offset(offset: i64) -> Result<u64> {
    offset.try_into().map_err(|_| EINVAL)
}

pub async fn read(thread: &Thread, fd: i32, address: usize, count: usize) -> Result<usize> {
    thread.file(fd)?.read(thread, None, &mut thread.buffer(address, count)?).await
}

pub async fn write(thread: &Thread, fd: i32, address: usize, count: usize) -> Result<usize> {
    thread.file(fd)?.write(thread, None, &mut thread.buffer(address, count)?).await
}

pub async fn pread(
    thread: &Thread,
    fd: i32,
    address: usize,
    count: usize,
    at: i64,
) -> Result<usize> {
    thread.file(fd)?.read(thread, Some(offset(at)?), &mut thread.buffer(address, count)?).await
}

pub async fn pwrite(
    thread: &Thread,
    fd: i32,
    address: usize,
    count: usize,
    at: i64,
) -> Result<usize> {
    thread.file(fd)?.write(thread, Some(offset(at)?), &mut thread.buffer(address, count)?).await
}

pub async fn preadv(
    thread: &Thread,
    fd: i32,
    vectors: usize,
    count: usize,
    at: i64,
    flags: u32,
) -> Result<usize> {
    let (file, at) = (thread.file(fd)?, position(at, flags)?);
    let mut buffer = UserBuffer::scattered(thread.memory(), vectors, count)?;
    if flags & RWF_NOWAIT != 0 {
        file.try_read(at, &mut buffer)
    } else {
        file.read(thread, at, &mut buffer).await
    }
}

pub async fn pwritev(
    thread: &Thread,
    fd: i32,
    vectors: usize,
    count: usize,
    at: i64,
    flags: u32,
) -> Result<usize> {
    let (file, mut at) = (thread.file(fd)?, position(at, flags)?);
    let mut buffer = UserBuffer::scattered(thread.memory(), vectors, count)?;
    if flags & RWF_APPEND != 0 {
        match &mut at {
            Some(at) => *at = file.inode.size(),
            None => file.position.set(file.inode.size()),
        }
    }
    if flags & RWF_NOWAIT != 0 {
        file.try_write(at, &mut buffer)
    } else {
        file.write(thread, at, &mut buffer).await
    }
}

fn position(at: i64, flags: u32) -> Result<Option<u64>> {
    only_flags(flags, RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND)
        .map_err(|_| EOPNOTSUPP)?;
    (at != CURRENT).then(|| offset(at)).transpose()
}

pub fn lseek(thread: &Thread, fd: i32, distance: i64, whence: u32) -> Result<u64> {
    let file = thread.file(fd)?;
    ensure(whence <= SEEK_HOLE, EINVAL)?;
    ensure(file.ops().is_seekable(), ESPIPE)?;
    let from = |base: u64| offset((base as i64).checked_add(distance).ok_or(EINVAL)?);
    let position = match whence {
        _ if file.inode.kind() == S_IFCHR => 0,
        SEEK_SET => from(0)?,
        SEEK_CUR => from(file.position.get())?,
        SEEK_END => {
            file.inode.refresh();
            from(file.inode.size())?
        }
        _ => file.inode.seek(distance as u64, whence == SEEK_HOLE)?,
    };
    file.position.set(position);
    Ok(position)
}
