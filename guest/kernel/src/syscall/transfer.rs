//! Reading, writing and seeking.

use crate::io::Source;
use crate::mm::UserBuffer;
use crate::prelude::*;
use crate::process::Thread;
use crate::vfs::File;

/// Where a transfer of several pieces starts.
#[derive(Clone, Copy)]
pub enum Start {
    /// At the file's own position.
    Current,
    Offset(i64),
    /// At this offset, or for -1 at the file's own position.
    Either(i64),
}

pub(super) fn offset(offset: i64) -> Result<u64> {
    offset.try_into().map_err(|_| EINVAL)
}

/// The offset of `count` bytes, which must end where offsets do.
pub(super) fn span(at: i64, count: usize) -> Result<u64> {
    ensure(at.checked_add(count as i64).is_some(), EINVAL).and(offset(at))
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
    let at = span(at, count)?;
    thread.file(fd)?.read(thread, Some(at), &mut thread.buffer(address, count)?).await
}

pub async fn pwrite(
    thread: &Thread,
    fd: i32,
    address: usize,
    count: usize,
    at: i64,
) -> Result<usize> {
    let at = span(at, count)?;
    thread.file(fd)?.write(thread, Some(at), &mut thread.buffer(address, count)?).await
}

pub async fn preadv(
    thread: &Thread,
    fd: i32,
    vectors: usize,
    count: usize,
    start: Start,
    flags: u32,
) -> Result<usize> {
    let (at, file) = (start.offset()?, thread.file(fd)?);
    let buffer = UserBuffer::scattered(thread.memory(), vectors, count)?;
    read_with(thread, &file, at, buffer, flags).await
}

pub async fn pwritev(
    thread: &Thread,
    fd: i32,
    vectors: usize,
    count: usize,
    start: Start,
    flags: u32,
) -> Result<usize> {
    let (at, file) = (start.offset()?, thread.file(fd)?);
    let buffer = UserBuffer::scattered(thread.memory(), vectors, count)?;
    write_with(thread, &file, at, buffer, flags).await
}

impl Start {
    fn offset(self) -> Result<Option<u64>> {
        match self {
            Self::Current | Self::Either(-1) => Ok(None),
            Self::Offset(at) | Self::Either(at) => offset(at).map(Some),
        }
    }
}

/// Checks a transfer's end and its `RWF_` flags.
pub(super) fn check(at: Option<u64>, buffer: &UserBuffer, flags: u32) -> Result {
    span(at.unwrap_or(0) as i64, buffer.remaining())?;
    only_flags(flags, RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND)
        .map_err(|_| EOPNOTSUPP)
}

/// Reads as the `RWF_` flags say.
pub(super) async fn read_with(
    thread: &Thread,
    file: &File,
    at: Option<u64>,
    mut buffer: UserBuffer,
    flags: u32,
) -> Result<usize> {
    check(at, &buffer, flags)?;
    if flags & RWF_NOWAIT != 0 {
        file.try_read(at, &mut buffer)
    } else {
        file.read(thread, at, &mut buffer).await
    }
}

/// Writes as the `RWF_` flags say.
pub(super) async fn write_with(
    thread: &Thread,
    file: &File,
    mut at: Option<u64>,
    mut buffer: UserBuffer,
    flags: u32,
) -> Result<usize> {
    check(at, &buffer, flags)?;
    if flags & RWF_APPEND != 0 {
        match &mut at {
            Some(at) => *at = file.inode.size(),
            None => file.position.set(file.inode.size()),
        }
    }
    let written = if flags & RWF_NOWAIT != 0 {
        file.try_write(at, &mut buffer)?
    } else {
        file.write(thread, at, &mut buffer).await?
    };
    if flags & (RWF_DSYNC | RWF_SYNC) != 0 {
        file.inode.ops().sync(&file.inode)?;
    }
    Ok(written)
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
