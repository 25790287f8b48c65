//! Sending, masking, handling and waiting for signals.

use super::identity::process;
use super::processes::of_pidfd;
use crate::arch::SyscallContext;
use crate::prelude::*;
use crate::process::{self, Process, Resource, Thread, USUAL_PENDING_SIGNALS};
use crate::signal::{ARRIVALS, Info, LAST, Pending, SignalSet};
use crate::time::{self, Timespec};

pub(super) fn read_set(thread: &Thread, address: usize, size: usize) -> Result<SignalSet> {
    ensure(size == size_of::<SignalSet>(), EINVAL)?;
    Ok(thread.read::<SignalSet>(address)? & !SignalSet::UNSTOPPABLE)
}

pub fn sigaction(thread: &Thread, signal: u32, new: usize, old: usize, size: usize) -> Result {
    ensure((1..=LAST).contains(&signal) && size == size_of::<SignalSet>(), EINVAL)?;
    let before = thread.process.signals.action(signal);
    if let Some(action) = thread.read_optional(new)? {
        thread.process.set_action(signal, action)?;
    }
    thread.write_optional(old, &before)
}

pub fn sigprocmask(thread: &Thread, how: u32, new: usize, old: usize, size: usize) -> Result {
    ensure(size == size_of::<SignalSet>(), EINVAL)?;
    let before = thread.signals.mask();
    if let Some(set) = thread.read_optional::<SignalSet>(new)? {
        thread.set_signal_mask(match how {
            SIG_BLOCK => before | set,
            SIG_UNBLOCK => before & !set,
            SIG_SETMASK => set,
            _ => return Err(EINVAL),
        });
    }
    thread.write_optional(old, &before)
}

/// Returns what the interrupted code had in the register that a result goes to.
pub fn sigreturn(thread: &Thread) -> Result<u64> {
    if thread.leave_handler().is_err() {
        thread.force(Info::from_kernel(SIGSEGV));
    }
    Ok(thread.context.borrow().return_value())
}

pub fn sigaltstack(thread: &Thread, new: usize, old: usize) -> Result {
    let before = thread.alternate_stack();
    if let Some(stack) = thread.read_optional(new)? {
        thread.set_alternate_stack(stack)?;
    }
    thread.write_optional(old, &before)
}

pub fn sigpending(thread: &Thread, address: usize, size: usize) -> Result {
    let pending = thread.pending_signals() & thread.signals.mask();
    thread.write(address, pending.as_bytes().get(..size).ok_or(EINVAL)?)
}

pub async fn pause(thread: &Thread) -> Result {
    loop {
        thread.pause(None).await.map_err(never_restart)?;
    }
}

pub async fn sigsuspend(thread: &Thread, mask: usize, size: usize) -> Result {
    ensure(mask != 0, EFAULT)?;
    thread.swap_signal_mask(mask, size)?;
    pause(thread).await
}

pub async fn sigtimedwait(
    thread: &Thread,
    set: usize,
    address: usize,
    timeout: usize,
    size: usize,
) -> Result<u32> {
    let wanted = read_set(thread, set, size)?;
    let deadline =
        thread.read_optional(timeout)?.map(Timespec::to_nanoseconds).transpose()?.map(time::after);
    let info = thread.block(&ARRIVALS, deadline, || thread.take_signal(wanted).ok_or(EAGAIN)).await;
    let info = info.map_err(|errno| if errno == ETIMEDOUT { EAGAIN } else { EINTR })?;
    thread.write_optional(address, &info.padded()).map(|()| info.signal)
}

/// Checks that `info` may go to a `queue` of `target`, and says whether there is a signal to send.
fn may_send(thread: &Thread, target: &Process, queue: &Pending, info: &Info) -> Result<bool> {
    ensure(info.signal <= LAST, EINVAL)?;
    let is_job_control =
        info.signal == SIGCONT && target.session_id() == thread.process.session_id();
    ensure(
        is_job_control || thread.process.credentials().may_signal(&target.credentials()),
        EPERM,
    )?;
    let limit = target.limit(Resource::PendingSignals);
    // The usual limit is there for the kernel's sake, and is held to one queue, which is quicker.
    let queued = || {
        if limit < USUAL_PENDING_SIGNALS { target.signals_of_user() } else { queue.len() as u64 }
    };
    if info.signal >= SIGRTMIN && queued() >= limit {
        // `kill` never fails for this: its signal is only not queued twice.
        return ensure(info.code == SI_USER as i32, EAGAIN)
            .map(|()| !queue.set().contains(info.signal));
    }
    let is_shielded = target.leads_namespace()
        && matches!(info.signal, SIGKILL | SIGSTOP)
        && thread.process.pid_namespace == target.pid_namespace;
    Ok(info.signal != 0 && !is_shielded)
}

fn send(thread: &Thread, target: &Process, info: Info) -> Result {
    if may_send(thread, target, &target.signals.pending, &info)? {
        target.signal(info);
    }
    Ok(())
}

fn send_to_thread(thread: &Thread, pid: Option<i32>, tid: i32, info: Info) -> Result {
    ensure(tid > 0 && pid.is_none_or(|pid| pid > 0), EINVAL)?;
    let target = process::find_thread(thread.process.pid_meant(tid as u32))
        .filter(|it| pid.is_none_or(|pid| it.process.pid == thread.process.pid_meant(pid as u32)))
        .ok_or(ESRCH)?;
    if may_send(thread, &target.process, &target.signals.pending, &info)? {
        target.signal(info);
    }
    Ok(())
}

/// What a program supplies for a signal. It may pose as the kernel only to itself.
fn read_info(thread: &Thread, signal: u32, address: usize, pid: u32) -> Result<Info> {
    let mut info = thread.read::<Info>(address)?;
    info.signal = signal;
    ensure(info.code < 0 && info.code != SI_TKILL || pid == thread.process.pid, EPERM)
        .map(|()| info)
}

pub fn kill(thread: &Thread, pid: i32, signal: u32) -> Result {
    let targets = match pid {
        1.. => vec![process(thread, pid)?],
        0 => process::group_members(thread.process.group.get()),
        -1 => process::all()
            .into_iter()
            .filter(|it| it.pid != thread.process.pid && thread.process.pid_shown(it.pid) > 1)
            .collect(),
        _ => process::group_members(thread.process.pid_meant(pid.unsigned_abs())),
    };
    let info = Info::from_process(signal, SI_USER as i32, &thread.process);
    targets.iter().map(|target| send(thread, target, info)).reduce(Result::or).unwrap_or(Err(ESRCH))
}

pub fn tgkill(thread: &Thread, pid: Option<i32>, tid: i32, signal: u32) -> Result {
    send_to_thread(thread, pid, tid, Info::from_process(signal, SI_TKILL, &thread.process))
}

pub fn sigqueueinfo(thread: &Thread, pid: i32, signal: u32, info: usize) -> Result {
    ensure(pid > 0, ESRCH)?;
    send(
        thread,
        &*process(thread, pid)?,
        read_info(thread, signal, info, thread.process.pid_meant(pid as u32))?,
    )
}

pub fn tgsigqueueinfo(thread: &Thread, pid: i32, tid: i32, signal: u32, info: usize) -> Result {
    send_to_thread(
        thread,
        Some(pid),
        tid,
        read_info(thread, signal, info, thread.process.pid_meant(pid as u32))?,
    )
}

pub fn pidfd_send_signal(thread: &Thread, fd: i32, signal: u32, info: usize, flags: u32) -> Result {
    only_flags(flags, 0)?;
    // A descriptor for a process's directory in /proc serves too.
    let path = thread.file(fd)?.inode.path();
    let in_proc =
        path.strip_prefix(b"/proc/").and_then(|pid| core::str::from_utf8(pid).ok()?.parse().ok());
    let target = in_proc.map_or_else(|| of_pidfd(thread, fd), |pid| process(thread, pid))?;
    ensure(process::find(target.pid).is_some_and(|it| Rc::ptr_eq(&it, &target)), ESRCH)?;
    ensure(thread.read_optional::<u32>(info)?.is_none_or(|named| named == signal), EINVAL)?;
    ensure(target.pid_namespace.is_within(&thread.process.pid_namespace), EINVAL)?;
    let plain = Info::from_process(signal, SI_USER as i32, &thread.process);
    send(
        thread,
        &target,
        if info == 0 { plain } else { read_info(thread, signal, info, target.pid)? },
    )
}
