//! Starting, replacing and ending processes and threads.

use abi::message::Status;

use crate::exec::Invocation;
use crate::mm::oom;
use crate::prelude::*;
use crate::process::namespaces::{self, NamespaceFile};
use crate::process::{self, CloneRequest, PidFd, Process, Program, Resource, Thread};

pub async fn clone(
    thread: &Thread,
    flags: u32,
    stack: usize,
    parent_tid: usize,
    child_tid: usize,
    tls: u64,
) -> Result<u32> {
    let request = CloneRequest {
        flags: flags & !CSIGNAL,
        exit_signal: flags & CSIGNAL,
        resets_handlers: false,
        stack,
        tls,
        parent_tid,
        child_tid,
        pidfd: parent_tid,
    };
    thread.clone_as(request, super::start).await
}

pub async fn clone3(thread: &Thread, address: usize, size: usize) -> Result<u32> {
    let [
        flags,
        pidfd,
        child_tid,
        parent_tid,
        exit_signal,
        stack,
        stack_size,
        tls,
        ids,
        id_count,
        _,
    ] = thread.read_extensible::<[usize; 11]>(address, size, CLONE_ARGS_SIZE_VER0 as usize)?;
    ensure((ids == 0) == (id_count == 0), EINVAL)?;
    if ids != 0 {
        let may_choose = thread.process.can_for(namespaces::Kind::Pid, CAP_SYS_ADMIN);
        return Err(if may_choose { EINVAL } else { EPERM });
    }
    let resets_handlers = flags as u64 & CLONE_CLEAR_SIGHAND != 0;
    let flags = u32::try_from(flags as u64 & !CLONE_CLEAR_SIGHAND).map_err(|_| EINVAL)?;
    ensure(flags & CSIGNAL == 0 && (stack == 0) == (stack_size == 0), EINVAL)?;
    ensure(exit_signal == 0 || flags & (CLONE_THREAD | CLONE_PARENT) == 0, EINVAL)?;
    ensure(
        flags & CLONE_DETACHED == 0 && !(resets_handlers && flags & CLONE_SIGHAND != 0),
        EINVAL,
    )?;
    let request = CloneRequest {
        flags,
        exit_signal: exit_signal.try_into().map_err(|_| EINVAL)?,
        resets_handlers,
        stack: stack.wrapping_add(stack_size),
        tls: tls as u64,
        parent_tid,
        child_tid,
        pidfd,
    };
    thread.clone_as(request, super::start).await
}

pub fn unshare(thread: &Thread, flags: u64) -> Result {
    const OF_THREADS: u32 = CLONE_THREAD | CLONE_SIGHAND | CLONE_VM | CLONE_FILES | CLONE_FS;
    let (flags, process) = (u32::try_from(flags).map_err(|_| EINVAL)?, &thread.process);
    only_flags(flags, OF_THREADS | CLONE_SYSVSEM | namespaces::FLAGS)?;
    ensure(flags & OF_THREADS == 0 || process.threads().len() == 1, EINVAL)?;
    ensure(flags & CLONE_SIGHAND == 0 || !process.handler_sharers.has_others(), EINVAL)?;
    let fits = |last: i32| (last as u64) < process::MAX_OPEN_FILES.get();
    ensure(
        flags & CLONE_FILES == 0 || process.descriptors().numbers().pop().is_none_or(fits),
        EMFILE,
    )?;
    if flags & namespaces::FLAGS != 0 {
        process.unshare_namespaces(flags)?;
    }
    if flags & (CLONE_FS | CLONE_NEWNS | CLONE_NEWUSER) != 0 {
        process.directory_sharers.leave();
    }
    if flags & CLONE_FILES != 0 {
        process.unshare_descriptors();
    }
    Ok(())
}

pub fn setns(thread: &Thread, fd: i32, flags: u32) -> Result {
    let (file, process) = (thread.file(fd)?, &thread.process);
    let named = file.downcast::<NamespaceFile>();
    let wanted = named.map_or(flags, NamespaceFile::flag);
    ensure(wanted != 0 && [0, wanted].contains(&flags), EINVAL)?;
    ensure(
        wanted & (CLONE_NEWNS | CLONE_NEWUSER) == 0 || !process.directory_sharers.has_others(),
        EINVAL,
    )?;
    if let Some(named) = named {
        return process.join(named);
    }
    let PidFd(other) = file.downcast().ok_or(EINVAL)?;
    only_flags(flags, namespaces::FLAGS)?;
    ensure(other.status().is_none(), ESRCH)?;
    ensure(process.may_inspect(other), EPERM)?;
    process.join_those_of(other, flags)
}

pub fn execve(
    thread: &Rc<Thread>,
    dirfd: i32,
    address: usize,
    arguments: usize,
    environment: usize,
    flags: u32,
) -> Result {
    only_flags(flags, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)?;
    let (mut path, inode) = (thread.read_path(address)?, thread.reach_at(dirfd, address, flags)?);
    ensure(inode.kind() != S_IFLNK, ELOOP)?;
    if dirfd != AT_FDCWD && !path.starts_with(b"/") {
        path.splice(
            ..0,
            format!("/dev/fd/{dirfd}{}", if path.is_empty() { "" } else { "/" }).into_bytes(),
        );
    }
    let stack_limit = thread.process.limit(Resource::Stack);
    let mut room = Invocation::room(stack_limit);
    let (arguments, environment) =
        (strings(thread, arguments, &mut room)?, strings(thread, environment, &mut room)?);
    thread.exec(Program::load(
        &thread.caller(),
        inode,
        Invocation { path, arguments, environment, stack_limit },
    )?);
    Ok(())
}

/// Reads a null-ended array of strings, taking what it needs from `room`.
fn strings(thread: &Thread, address: usize, room: &mut usize) -> Result<Vec<Vec<u8>>> {
    let (memory, mut strings) = (thread.memory(), Vec::new());
    while address != 0
        && let pointer @ 1.. = thread.read::<usize>(address + strings.len() * size_of::<usize>())?
    {
        let string = memory.read_string(pointer, Invocation::MAX_STRING)?;
        ensure(string.len() < Invocation::MAX_STRING, E2BIG)?;
        *room = room.checked_sub(string.len() + 1 + size_of::<usize>()).ok_or(E2BIG)?;
        // Many small strings add up to more than the kernel keeps in reserve.
        oom::make_room_in_heap(strings.len() * 2 * size_of::<Vec<u8>>())?;
        oom::guard_reserve(&thread.process);
        ensure(!thread.is_dying(), ENOMEM)?;
        strings.push(string);
    }
    Ok(strings)
}

pub fn exit(thread: &Thread, code: u32) -> Result {
    thread.exit(code as u8);
    Ok(())
}

pub fn exit_group(thread: &Thread, code: u32) -> Result {
    thread.process.exit(Status::Code(code as u8));
    Ok(())
}

pub fn set_tid_address(thread: &Thread, address: usize) -> Result<u32> {
    thread.clear_on_exit.set(address);
    Ok(thread.own_tid())
}

pub(super) fn of_pidfd(thread: &Thread, fd: i32) -> Result<Rc<Process>> {
    thread.file(fd)?.downcast::<PidFd>().map(|pidfd| pidfd.0.clone()).ok_or(EBADF)
}

pub fn pidfd_open(thread: &Thread, pid: i32, flags: u32) -> Result<i32> {
    only_flags(flags, O_NONBLOCK)?;
    ensure(pid > 0, EINVAL)?;
    thread.install(
        PidFd::open(&process::find(thread.process.pid_meant(pid as u32)).ok_or(ESRCH)?, flags),
        O_CLOEXEC,
    )
}

pub fn pidfd_getfd(thread: &Thread, pidfd: i32, fd: i32, flags: u32) -> Result<i32> {
    only_flags(flags, 0)?;
    let process = of_pidfd(thread, pidfd)?;
    ensure(process.status().is_none(), ESRCH)?;
    ensure(thread.process.may_inspect(&process), EPERM)?;
    thread.install(process.descriptors().get(fd)?, O_CLOEXEC)
}
