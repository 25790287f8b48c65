//! Opening files, changing their size, and listing directories.

use super::transfer::offset;
use crate::fs::{pipe, tmpfs, volume};
use crate::io::Sink;
use crate::prelude::*;
use crate::process::{Resource, Thread};
use crate::signal::Info;
use crate::vfs::{Direction, Inode, OPEN_FLAGS, leases};

/// The most of a directory that one call lists.
const MAX_LISTING: usize = 64 * 1024;
const MAX_MEMFD_NAME: usize = 249;

pub async fn open(thread: &Thread, dirfd: i32, path: usize, flags: u32, mode: u32) -> Result<i32> {
    open_restricted(thread, (dirfd, path), flags, mode, 0).await
}

pub async fn openat2(
    thread: &Thread,
    dirfd: i32,
    path: usize,
    how: usize,
    size: usize,
) -> Result<i32> {
    const PATH_FLAGS: u32 = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    const SCOPES: u32 = RESOLVE_BENEATH | RESOLVE_IN_ROOT;
    let fields: [u64; 3] = thread.read_extensible(how, size, size_of::<open_how>())?;
    let [Ok(flags), Ok(mode), Ok(restrictions)] = fields.map(u32::try_from) else {
        return Err(EINVAL);
    };
    let creates = flags & (O_CREAT | __O_TMPFILE) != 0;
    only_flags(flags, if flags & O_PATH != 0 { PATH_FLAGS } else { OPEN_FLAGS })?;
    only_flags(mode, if creates { 0o7777 } else { 0 })?;
    only_flags(restrictions, (RESOLVE_CACHED << 1) - 1)?;
    ensure(restrictions & SCOPES != SCOPES, EINVAL)?;
    // No lookup waits for another task, so only a change is more than a cached open may do.
    ensure(restrictions & RESOLVE_CACHED == 0 || !creates && flags & O_TRUNC == 0, EAGAIN)?;
    open_restricted(thread, (dirfd, path), flags, mode, restrictions).await
}

async fn open_restricted(
    thread: &Thread,
    (dirfd, path): (i32, usize),
    flags: u32,
    mode: u32,
    restrictions: u32,
) -> Result<i32> {
    let file = {
        let (mut caller, path) = thread.path_at(dirfd, path)?;
        if restrictions & RESOLVE_IN_ROOT != 0 && dirfd != AT_FDCWD {
            caller.start = thread.process.descriptors().get(dirfd)?.path();
        }
        caller.restrictions = restrictions;
        // A file is not to be made or emptied for a descriptor that cannot be had.
        thread.process.descriptors().lowest_free(0..thread.process.descriptor_limit())?;
        let open = || caller.open(&path, flags, mode);
        if flags & O_NONBLOCK != 0 { open() } else { leases::outwait(thread, open).await }?
    };
    pipe::wait_for_peer(thread, &file).await?;
    thread.install(file, flags)
}

pub fn memfd_create(thread: &Thread, name: usize, flags: u32) -> Result<i32> {
    only_flags(flags, MFD_CLOEXEC | MFD_ALLOW_SEALING)?;
    let name = thread.memory().read_string(name, MAX_MEMFD_NAME + 1)?;
    ensure(name.len() <= MAX_MEMFD_NAME, EINVAL)?;
    let inode = tmpfs::unnamed_file(&[b"memfd:", &name[..]].concat());
    if flags & MFD_ALLOW_SEALING != 0 {
        inode.set_seals(0);
    }
    thread.install(inode.open(O_RDWR)?, if flags & MFD_CLOEXEC != 0 { O_CLOEXEC } else { 0 })
}

pub async fn truncate(thread: &Thread, path: usize, length: i64) -> Result {
    let (length, inode) = (offset(length)?, thread.reach_at(AT_FDCWD, path, 0)?);
    ensure(inode.kind() == S_IFREG, if inode.is_directory() { EISDIR } else { EINVAL })?;
    inode.mount.ensure_writable()?;
    inode.ensure_permitted(&thread.process.credentials(), W_OK)?;
    inode.ensure_not_running()?;
    leases::outwait(thread, || leases::break_for(&inode, true)).await?;
    ensure_size_allowed(thread, &inode, length).and_then(|()| inode.truncate(length))
}

pub fn ftruncate(thread: &Thread, fd: i32, length: i64) -> Result {
    let (length, file) = (offset(length)?, thread.file(fd)?);
    ensure(file.allows(Direction::Write), EINVAL)?;
    ensure_size_allowed(thread, &file.inode, length).and_then(|()| file.inode.truncate(length))
}

fn ensure_size_allowed(thread: &Thread, inode: &Inode, length: u64) -> Result {
    if length > inode.size().max(thread.process.limit(Resource::FileSize)) {
        thread.signal(Info::from_kernel(SIGXFSZ));
        return Err(EFBIG);
    }
    Ok(())
}

pub fn fallocate(thread: &Thread, fd: i32, mode: u32, start: i64, length: i64) -> Result {
    const PUNCH: u32 = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    let file = thread.file(fd)?;
    ensure(length > 0, EINVAL)?;
    let range = offset(start)?..start.checked_add(length).ok_or(EFBIG)? as u64;
    ensure(file.allows(Direction::Write), EBADF)?;
    ensure(
        file.inode.content().is_some(),
        if file.inode.kind() == S_IFIFO { ESPIPE } else { ENODEV },
    )?;
    match mode {
        PUNCH => file.inode.punch_hole(range),
        FALLOC_FL_KEEP_SIZE => file.inode.allocate(range),
        0 if range.end <= file.inode.size() => file.inode.allocate(range),
        0 => {
            ensure_size_allowed(thread, &file.inode, range.end)?;
            file.inode.allocate(range.clone()).and_then(|()| file.inode.truncate(range.end))
        }
        _ => Err(EOPNOTSUPP),
    }
}

pub fn fsync(thread: &Thread, fd: i32) -> Result {
    let inode = &thread.file(fd)?.inode;
    ensure(matches!(inode.kind(), S_IFREG | S_IFDIR), EINVAL)?;
    inode.ops().sync(inode)
}

pub fn sync_file_range(thread: &Thread, fd: i32, start: i64, length: i64, flags: u32) -> Result {
    const WAIT_WRITE_AND_WAIT: u32 = 7;
    let kind = thread.file(fd)?.inode.kind();
    ensure(start >= 0 && length >= 0 && start.checked_add(length).is_some(), EINVAL)?;
    only_flags(flags, WAIT_WRITE_AND_WAIT)?;
    ensure(matches!(kind, S_IFREG | S_IFDIR), ESPIPE).and_then(|()| fsync(thread, fd))
}

pub fn sync(thread: &Thread, fd: Option<i32>) -> Result {
    fd.map_or(Ok(()), |fd| thread.file(fd).map(drop))?;
    let flushed = volume::flush_all(false).map_err(|(_, errno)| errno);
    if fd.is_some() { flushed } else { Ok(()) }
}

/// A hint, which the kernel's own reading ahead makes needless.
pub fn readahead(thread: &Thread, fd: i32) -> Result {
    let file = thread.file(fd)?;
    ensure(file.allows(crate::vfs::Direction::Read), EBADF)
        .and(ensure(file.inode.kind() == S_IFREG, EINVAL))
}

/// The kernel decides by itself what to read ahead and what to drop.
pub fn fadvise(thread: &Thread, fd: i32, _start: i64, length: i64, advice: u32) -> Result {
    const LAST_ADVICE: u32 = 5;
    ensure(thread.file(fd)?.inode.kind() != S_IFIFO, ESPIPE)?;
    ensure(length >= 0 && advice <= LAST_ADVICE, EINVAL)
}

/// Lists a directory as `linux_dirent64`, or as the older record that has the type last.
pub fn getdents(
    thread: &Thread,
    fd: i32,
    address: usize,
    size: u32,
    is_old: bool,
) -> Result<usize> {
    const FIXED_PART: usize = 19;
    let file = thread.file(fd)?;
    ensure(file.inode.is_directory(), ENOTDIR)?;
    ensure(file.inode.metadata().links > 0, ENOENT)?;
    let (mut records, mut position, mut is_full) = (Vec::new(), file.position.get(), false);
    file.inode.list(position, |entry| {
        let length = (FIXED_PART + entry.name.len() + 1).next_multiple_of(8);
        let end = records.len() + length;
        is_full = end > MAX_LISTING.min(size as usize);
        if !is_full {
            records.extend_from_slice([entry.number, entry.next].as_bytes());
            records.extend_from_slice((length as u16).as_bytes());
            records.extend((!is_old).then_some(entry.kind));
            records.extend_from_slice(entry.name);
            records.resize(end - 1, 0);
            records.push(if is_old { entry.kind } else { 0 });
            position = entry.next;
        }
        !is_full
    })?;
    ensure(!is_full || !records.is_empty(), EINVAL)?;
    let count = thread.buffer(address, records.len())?.put_some(&records)?;
    let is_first = file.position.replace(position) == 0;
    if !file.has_flag(O_NOATIME) {
        file.inode.note_read(file.path().mount.access_times(), is_first);
    }
    Ok(count)
}
