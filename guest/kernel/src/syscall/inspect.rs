//! Looking into another process without stopping it.

use super::identity::process;
use super::processes::of_pidfd;
use crate::io::{Sink, Source};
use crate::mm::{Memory, Reach, UserBuffer, page_range};
use crate::prelude::*;
use crate::process::{Process, Thread};
use crate::vfs::Direction;

const KCMP_FILE: u32 = 0;
const KCMP_VM: u32 = 1;
const KCMP_FILES: u32 = 2;
const KCMP_FS: u32 = 3;
const KCMP_SIGHAND: u32 = 4;
const KCMP_IO: u32 = 5;
const KCMP_SYSVSEM: u32 = 6;
const KCMP_EPOLL_TFD: u32 = 7;

/// The address and the count of some values of `struct iovec`.
type Vectors = (usize, usize);

fn inspected(thread: &Thread, pid: i32) -> Result<Rc<Process>> {
    ensure(pid > 0, ESRCH)?;
    let target = process(thread, pid)?;
    ensure(thread.process.may_inspect(&target), EPERM).map(|()| target)
}

/// The address and the length of each piece of another process's memory.
fn pieces(thread: &Thread, (address, count): Vectors) -> Result<Vec<[usize; 2]>> {
    ensure(count <= UIO_MAXIOV as usize, EINVAL)?;
    let pieces = thread.memory().read_array::<[usize; 2]>(address, count)?;
    ensure(pieces.iter().all(|&[_, length]| length as isize >= 0), EINVAL).map(|()| pieces)
}

/// `process_vm_readv` and `process_vm_writev`.
pub fn transfer(
    thread: &Thread,
    direction: Direction,
    pid: i32,
    local: Vectors,
    remote: Vectors,
    flags: u64,
) -> Result<usize> {
    ensure(flags == 0, EINVAL)?;
    let mut buffer = UserBuffer::scattered(thread.memory(), local.0, local.1)?;
    let pieces = if buffer.room() == 0 { Vec::new() } else { pieces(thread, remote)? };
    if pieces.iter().all(|&[_, length]| length == 0) {
        return Ok(0);
    }
    let (memory, mut done) = (inspected(thread, pid)?.memory().ok_or(ESRCH)?, 0);
    for [address, length] in pieces {
        let wanted = length.min(buffer.remaining());
        let moved = match direction {
            Direction::Read => memory.peek(address, wanted, &mut buffer, Reach::AsOwner),
            Direction::Write => memory.poke(address, wanted, &mut buffer, Reach::AsOwner),
        };
        done += if done == 0 { moved? } else { moved.unwrap_or(0) };
        if moved != Ok(wanted) {
            break;
        }
    }
    Ok(done)
}

/// Orders two processes' objects of one `kind`: 0 if they are the same, and otherwise 1 or 2.
pub fn kcmp(
    thread: &Thread,
    one: i32,
    other: i32,
    kind: u32,
    fd: i32,
    other_fd: i32,
) -> Result<u32> {
    let (one, other) = (inspected(thread, one)?, inspected(thread, other)?);
    let identity = |process: &Process, fd| match kind {
        KCMP_FILE => process.descriptors().get(fd).map(|file| Rc::as_ptr(&file).addr()),
        KCMP_VM => Ok(process.memory().map_or(0, |memory| Rc::as_ptr(&memory).addr())),
        KCMP_FILES => Ok(Rc::as_ptr(&process.descriptors()).addr()),
        KCMP_FS => Ok(process.directory_sharers.id()),
        KCMP_SIGHAND => Ok(process.handler_sharers.id()),
        // No process has such an object, and Linux takes two that have none to be alike.
        KCMP_IO | KCMP_SYSVSEM => Ok(0),
        KCMP_EPOLL_TFD => Err(EOPNOTSUPP),
        _ => Err(EINVAL),
    };
    let (one, other) = (identity(&one, fd)?, identity(&other, other_fd)?);
    Ok(u32::from(one < other) | u32::from(one > other) << 1)
}

pub fn process_madvise(
    thread: &Thread,
    pidfd: i32,
    vectors: usize,
    count: usize,
    advice: u32,
    flags: u32,
) -> Result<usize> {
    only_flags(flags, 0)?;
    let (pieces, target) = (pieces(thread, (vectors, count))?, of_pidfd(thread, pidfd)?);
    let memory = target.memory().ok_or(ESRCH)?;
    ensure(matches!(advice, MADV_COLD | MADV_PAGEOUT | MADV_WILLNEED), EINVAL)?;
    ensure(thread.process.may_inspect(&target), EACCES)?;
    ensure(thread.process.credentials().can(CAP_SYS_NICE), EPERM)?;
    let advise = |memory: &Rc<Memory>, [address, length]: [usize; 2]| {
        memory.advise(page_range(address, length).or(Err(EINVAL))?, advice).map(|()| length)
    };
    let mut pieces = pieces.into_iter().filter(|&[_, length]| length > 0);
    let step = |_| pieces.next().map_or(Ok(0), |piece| advise(&memory, piece));
    crate::io::copy_in_steps(usize::MAX, step)
}

/// Frees the memory of a process that has been killed, ahead of its end.
pub fn process_mrelease(thread: &Thread, pidfd: i32, flags: u32) -> Result {
    only_flags(flags, 0)?;
    let target = of_pidfd(thread, pidfd)?;
    let memory = target.memory().ok_or(ESRCH)?;
    let keeps_it = |process: &Rc<Process>| {
        process.memory().is_some_and(|it| Rc::ptr_eq(&it, &memory))
            && (!process.is_exiting() || process.has_core_due())
    };
    ensure(!crate::process::all().iter().any(keeps_it), EINVAL).map(|()| memory.clear())
}
