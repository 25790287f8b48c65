//! Priorities, scheduling policies and affinity.

use super::identity::process;
use crate::prelude::*;
use crate::process::{self, Hints, Process, Thread};
use crate::sched;
use crate::time::Timespec;

const IOPRIO_WHO_PROCESS: u32 = 1;

fn prioritised(thread: &Thread, kind: u32, id: i32) -> Result<Vec<Rc<Process>>> {
    let or = |own| if id == 0 { own } else { id as u32 };
    let processes = match kind {
        PRIO_PROCESS => vec![process(thread, id)?],
        PRIO_PGRP => process::group_members(or(thread.process.group.get())),
        PRIO_USER => {
            let uid = or(thread.process.credentials().user.real);
            process::all()
                .into_iter()
                .filter(|process| process.credentials().user.real == uid)
                .collect()
        }
        _ => return Err(EINVAL),
    };
    ensure(!processes.is_empty(), ESRCH).map(|()| processes)
}

pub fn getpriority(thread: &Thread, kind: u32, id: i32) -> Result<i32> {
    prioritised(thread, kind, id)?
        .iter()
        .map(|process| 20 - process.niceness.get())
        .max()
        .ok_or(ESRCH)
}

pub fn setpriority(thread: &Thread, kind: u32, id: i32, niceness: i32) -> Result {
    let (credentials, niceness) = (thread.process.credentials(), niceness.clamp(-20, 19));
    prioritised(thread, kind, id)?.iter().try_for_each(|process| {
        ensure(credentials.may_signal(&process.credentials()), EPERM)?;
        ensure(credentials.can(CAP_SYS_NICE) || niceness >= process.niceness.get(), EACCES)
            .map(|()| process.niceness.set(niceness))
    })
}

pub async fn sched_yield(_: &Thread) -> Result {
    sched::yield_to_all().await;
    Ok(())
}

/// The thread that the scheduling calls mean by `tid`. Process 1 and zombies have none.
fn scheduled(thread: &Thread, tid: i32) -> Result<Option<Rc<Thread>>> {
    ensure(tid >= 0, EINVAL)?;
    let (tid, process) = (if tid == 0 { thread.tid() } else { tid as u32 }, process(thread, tid)?);
    Ok(process::find_thread(tid).or_else(|| process.pick_thread(|_| true)))
}

fn hints(thread: &Thread, tid: i32) -> Result<Hints> {
    Ok(scheduled(thread, tid)?.map(|target| target.hints.get()).unwrap_or_default())
}

fn change_hints(thread: &Thread, tid: i32, change: impl FnOnce(Hints) -> Hints) -> Result {
    let target = scheduled(thread, tid)?.ok_or(EPERM)?;
    ensure(thread.process.credentials().may_signal(&target.process.credentials()), EPERM)?;
    target.hints.update(change);
    Ok(())
}

pub fn sched_getscheduler(thread: &Thread, tid: i32) -> Result<u32> {
    Ok(hints(thread, tid)?.policy)
}

/// Real-time policies promise what is not done here, so they are refused, as in a container.
pub fn sched_setscheduler(thread: &Thread, tid: i32, policy: u32, parameters: usize) -> Result {
    scheduled(thread, tid)?;
    let priority = thread.read_optional::<u32>(parameters)?.ok_or(EINVAL)?;
    let allowed = priority_bound(thread, policy, false)?..=priority_bound(thread, policy, true)?;
    ensure(allowed.contains(&priority), EINVAL)?;
    ensure(matches!(policy, SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE), EPERM)?;
    change_hints(thread, tid, |hints| Hints { policy, ..hints })
}

pub fn sched_setparam(thread: &Thread, tid: i32, parameters: usize) -> Result {
    sched_setscheduler(thread, tid, sched_getscheduler(thread, tid)?, parameters)
}

pub fn ioprio_get(thread: &Thread, kind: u32, tid: i32) -> Result<u32> {
    ensure(kind == IOPRIO_WHO_PROCESS, EINVAL)?;
    Ok(hints(thread, tid)?.io_priority)
}

pub fn ioprio_set(thread: &Thread, kind: u32, tid: i32, io_priority: u32) -> Result {
    const CLASS_SHIFT: u32 = 13;
    const IDLE_CLASS: u32 = 3;
    ensure(kind == IOPRIO_WHO_PROCESS && io_priority >> CLASS_SHIFT <= IDLE_CLASS, EINVAL)?;
    change_hints(thread, tid, |hints| Hints { io_priority, ..hints })
}

pub fn sched_getparam(thread: &Thread, pid: i32, address: usize) -> Result {
    ensure(address != 0, EINVAL)
        .and_then(|()| scheduled(thread, pid))
        .and_then(|_| thread.write(address, &0u32))
}

pub fn priority_bound(_: &Thread, policy: u32, is_upper: bool) -> Result<u32> {
    match policy {
        SCHED_FIFO | SCHED_RR => Ok(if is_upper { 99 } else { 1 }),
        SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok(0),
        _ => Err(EINVAL),
    }
}

pub fn sched_rr_get_interval(thread: &Thread, pid: i32, address: usize) -> Result {
    scheduled(thread, pid)
        .and_then(|_| thread.write(address, &Timespec::from_nanoseconds(sched::SLICE)))
}

pub fn sched_getaffinity(thread: &Thread, pid: i32, size: u32, address: usize) -> Result<usize> {
    ensure(size > 0 && size.is_multiple_of(8), EINVAL)?;
    process(thread, pid).and_then(|_| thread.write(address, &1u64)).map(|()| size_of::<u64>())
}

pub fn sched_setaffinity(thread: &Thread, pid: i32, size: u32, address: usize) -> Result {
    process(thread, pid)?;
    ensure(size > 0 && thread.read::<u8>(address)? & 1 != 0, EINVAL)
}

pub fn getcpu(thread: &Thread, cpu: usize, node: usize) -> Result {
    thread.write_optional(cpu, &0u32).and_then(|()| thread.write_optional(node, &0u32))
}
