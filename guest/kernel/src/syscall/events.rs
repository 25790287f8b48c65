//! Making and setting up the descriptors that exist to be waited for.

use super::signals::read_set;
use crate::event::{Epoll, EventFd, SignalFd, TimerFd};
use crate::prelude::*;
use crate::process::Thread;
use crate::time::Clock;
use crate::vfs::inotify::Inotify;
use crate::vfs::{File, FileOps};

/// Each of these calls has its own names for the same two flags.
fn install(thread: &Thread, label: &str, object: impl FileOps, flags: u32) -> Result<i32> {
    only_flags(flags, O_CLOEXEC | O_NONBLOCK)?;
    thread.install(File::anonymous(label, object, flags), flags)
}

/// Does `action` with the object of `fd`, which must be a `T`.
fn with<T: FileOps, R>(
    thread: &Thread,
    fd: i32,
    action: impl FnOnce(&T) -> Result<R>,
) -> Result<R> {
    action(thread.file(fd)?.downcast().ok_or(EINVAL)?)
}

pub fn epoll_create(thread: &Thread, size: i32, flags: u32) -> Result<i32> {
    ensure(size > 0, EINVAL).and(only_flags(flags, O_CLOEXEC))?;
    install(thread, "[eventpoll]", Epoll::default(), flags)
}

pub fn epoll_ctl(thread: &Thread, epoll_fd: i32, operation: u32, fd: i32, event: usize) -> Result {
    let file = thread.file(epoll_fd).and(thread.file(fd))?;
    ensure(file.ops().queue().is_some(), EPERM)?;
    ensure(!Rc::ptr_eq(&file, &thread.file(epoll_fd)?), EINVAL)?;
    with(thread, epoll_fd, |epoll: &Epoll| match operation {
        EPOLL_CTL_ADD => epoll.add(fd, &file, thread.read(event)?),
        EPOLL_CTL_MOD => epoll.modify(fd, &file, thread.read(event)?),
        EPOLL_CTL_DEL => epoll.remove(fd, &file),
        _ => Err(EINVAL),
    })
}

pub fn eventfd(thread: &Thread, count: u32, flags: u32) -> Result<i32> {
    install(
        thread,
        "[eventfd]",
        EventFd::new(count.into(), flags & EFD_SEMAPHORE != 0),
        flags & !EFD_SEMAPHORE,
    )
}

pub fn signalfd(thread: &Thread, fd: i32, set: usize, size: usize, flags: u32) -> Result<i32> {
    let set = read_set(thread, set, size)?;
    if fd == -1 {
        return install(thread, "[signalfd]", SignalFd(Cell::new(set)), flags);
    }
    with(thread, fd, |signals: &SignalFd| Ok(signals.0.replace(set)))?;
    crate::signal::ARRIVALS.wake();
    Ok(fd)
}

pub fn timerfd_create(thread: &Rc<Thread>, clock: i32, flags: u32) -> Result<i32> {
    let clock = Clock::named(thread, clock)?;
    ensure(matches!(clock, Clock::Realtime | Clock::Monotonic), EINVAL)?;
    install(thread, "[timerfd]", TimerFd::new(clock), flags)
}

pub fn timerfd_settime(thread: &Thread, fd: i32, flags: u32, new: usize, old: usize) -> Result {
    only_flags(flags, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET)?;
    let before = with(thread, fd, |timer: &TimerFd| timer.set(thread.read(new)?, flags))?;
    thread.write_optional(old, &before)
}

pub fn timerfd_gettime(thread: &Thread, fd: i32, address: usize) -> Result {
    with(thread, fd, |timer: &TimerFd| thread.write(address, &timer.setting()))
}

pub fn inotify_init(thread: &Thread, flags: u32) -> Result<i32> {
    install(thread, "inotify", Inotify::new(), flags)
}

pub fn inotify_add_watch(thread: &Thread, fd: i32, path: usize, mask: u32) -> Result<i32> {
    let has = |flags| mask & flags == flags;
    ensure(mask != 0 && !has(IN_MASK_ADD | IN_MASK_CREATE), EINVAL)?;
    with(thread, fd, |inotify: &Inotify| {
        let inode = thread.resolve_at(
            AT_FDCWD,
            path,
            if has(IN_DONT_FOLLOW) { AT_SYMLINK_NOFOLLOW } else { 0 },
        )?;
        ensure(inode.is_directory() || !has(IN_ONLYDIR), ENOTDIR)?;
        inode.ensure_permitted(&thread.process.credentials(), R_OK)?;
        inotify.watch(&inode, mask)
    })
}

pub fn inotify_rm_watch(thread: &Thread, fd: i32, id: i32) -> Result {
    with(thread, fd, |inotify: &Inotify| inotify.unwatch(id))
}
