//! Changing a file's mode, owner and times, and its extended attributes.

use super::at::FileRef;
use crate::prelude::*;
use crate::process::{IdKind, Thread};
use crate::time::{Timespec, Timeval};

const NOW: [Timespec; 2] = [Timespec { seconds: 0, fraction: UTIME_NOW as i64 }; 2];

pub fn chmod(thread: &Thread, subject: FileRef, mode: u32) -> Result {
    subject.changeable(thread)?.set_mode(&thread.process.credentials(), mode)
}

pub fn chown(thread: &Thread, subject: FileRef, uid: u32, gid: u32) -> Result {
    let (inode, credentials) = (subject.changeable(thread)?, thread.process.credentials());
    let uid = credentials.optional_id_meant(IdKind::User, uid)?;
    inode.set_owner(&credentials, uid, credentials.optional_id_meant(IdKind::Group, gid)?)
}

pub fn utimensat(thread: &Thread, dirfd: i32, path: usize, times: usize, flags: u32) -> Result {
    set_times(thread, dirfd, path, flags, thread.read_optional(times)?)
}

pub fn utimes(thread: &Thread, dirfd: i32, path: usize, times: usize) -> Result {
    let times = thread.read_optional::<[Timeval; 2]>(times)?;
    ensure(times.iter().flatten().all(|time| time.is_normal()), EINVAL)?;
    let finer = |time: Timeval| Timespec { seconds: time.seconds, fraction: time.fraction * 1000 };
    set_times(thread, dirfd, path, 0, times.map(|times| times.map(finer)))
}

pub fn utime(thread: &Thread, path: usize, times: usize) -> Result {
    let times = thread.read_optional::<[i64; 2]>(times)?;
    set_times(
        thread,
        AT_FDCWD,
        path,
        0,
        times.map(|times| times.map(|seconds| Timespec { seconds, fraction: 0 })),
    )
}

fn set_times(
    thread: &Thread,
    dirfd: i32,
    path: usize,
    flags: u32,
    times: Option<[Timespec; 2]>,
) -> Result {
    let subject = if path == 0 && dirfd != AT_FDCWD {
        FileRef::Open(dirfd)
    } else {
        FileRef::At(dirfd, path, flags)
    };
    subject.changeable(thread)?.set_times(&thread.process.credentials(), times.unwrap_or(NOW))
}

fn attribute_name(thread: &Thread, address: usize) -> Result<Vec<u8>> {
    thread.memory().read_string(address, XATTR_NAME_MAX as usize + 1)
}

/// Stores `bytes`, or with a size of zero only says how many there are.
fn give(thread: &Thread, bytes: &[u8], address: usize, size: usize) -> Result<usize> {
    if size > 0 {
        ensure(bytes.len() <= size, ERANGE)?;
        thread.write(address, bytes)?;
    }
    Ok(bytes.len())
}

pub fn getxattr(
    thread: &Thread,
    subject: FileRef,
    name: usize,
    address: usize,
    size: usize,
) -> Result<usize> {
    let value = subject
        .inode(thread)?
        .attribute(&thread.process.credentials(), &attribute_name(thread, name)?)?;
    give(thread, &value, address, size)
}

pub fn listxattr(thread: &Thread, subject: FileRef, address: usize, size: usize) -> Result<usize> {
    give(
        thread,
        &subject.inode(thread)?.attribute_names(&thread.process.credentials()),
        address,
        size,
    )
}

pub fn setxattr(
    thread: &Thread,
    subject: FileRef,
    name: usize,
    address: usize,
    size: usize,
    flags: u32,
) -> Result {
    only_flags(flags, XATTR_CREATE | XATTR_REPLACE)?;
    ensure(size <= XATTR_SIZE_MAX as usize, E2BIG)?;
    let (name, value) = (attribute_name(thread, name)?, thread.memory().read_array(address, size)?);
    subject.changeable(thread)?.set_attribute(
        &thread.process.credentials(),
        &name,
        Some(value),
        flags,
    )
}

pub fn removexattr(thread: &Thread, subject: FileRef, name: usize) -> Result {
    subject.changeable(thread)?.set_attribute(
        &thread.process.credentials(),
        &attribute_name(thread, name)?,
        None,
        XATTR_REPLACE,
    )
}
