//! Making, duplicating and closing descriptors.

use crate::fs::pipe;
use crate::prelude::*;
use crate::process::Thread;
use crate::vfs::Descriptors;

const CLOSE_RANGE_UNSHARE: u32 = 2;
const CLOSE_RANGE_CLOEXEC: u32 = 4;

pub fn close(thread: &Thread, fd: i32) -> Result {
    thread.process.descriptors().close(fd)
}

pub fn close_range(thread: &Thread, first: u32, last: u32, flags: u32) -> Result {
    only_flags(flags, CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC)?;
    ensure(first <= last, EINVAL)?;
    if flags & CLOSE_RANGE_UNSHARE != 0 {
        thread.process.unshare_descriptors();
    }
    let descriptors = thread.process.descriptors();
    for fd in (first..=last.min(descriptors.size() as u32)).map(|fd| fd as i32) {
        // Numbers that are not open are passed over.
        let _ = if flags & CLOSE_RANGE_CLOEXEC != 0 {
            descriptors.set_closes_on_exec(fd, true)
        } else {
            descriptors.close(fd)
        };
    }
    Ok(())
}

pub fn dup(thread: &Thread, fd: i32) -> Result<i32> {
    thread.install(thread.process.descriptors().get(fd)?, 0)
}

pub fn dup2(thread: &Thread, old: i32, new: i32) -> Result<i32> {
    if old == new {
        thread.process.descriptors().get(old).map(|_| new)
    } else {
        dup3(thread, old, new, 0)
    }
}

pub fn dup3(thread: &Thread, old: i32, new: i32, flags: u32) -> Result<i32> {
    only_flags(flags, O_CLOEXEC)?;
    ensure(old != new, EINVAL)?;
    ensure((new as usize) < thread.process.descriptor_limit(), EBADF)?;
    let descriptors = thread.process.descriptors();
    if new as usize >= descriptors.size() {
        Descriptors::make_room_for(new as usize)?;
    }
    descriptors.replace(new as usize, descriptors.get(old)?, flags != 0);
    Ok(new)
}

pub fn pipe(thread: &Thread, address: usize, flags: u32) -> Result {
    only_flags(flags, O_CLOEXEC | O_NONBLOCK | O_DIRECT)?;
    thread.install_pair(pipe::pair(flags), flags, address)
}
