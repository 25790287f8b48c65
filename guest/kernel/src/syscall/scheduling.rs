//! Priorities, scheduling policies and affinity.

use frame::cpus::{self, CpuSet};

use super::identity::process;
use crate::prelude::*;
use crate::process::{self, Hints, Process, Resource, Thread};
use crate::sched::{self, MAX_PRIORITY, Policy};
use crate::time::Timespec;

const IO_CLASS_SHIFT: u32 = 13;

/// `struct sched_attr`, as it first was.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Attributes {
    size: u32,
    kind: u32,
    flags: u64,
    niceness: i32,
    priority: u32,
    reservation: [u64; 3],
}

/// The thread that the scheduling calls mean by `tid`. Process 1 and zombies have none.
fn scheduled(thread: &Rc<Thread>, tid: i32) -> Result<Option<Rc<Thread>>> {
    ensure(tid >= 0, EINVAL)?;
    let process = process(thread, tid)?;
    let named = if tid == 0 {
        Some(thread.clone())
    } else {
        process::find_thread(thread.process.pid_meant(tid as u32))
    };
    Ok(named.or_else(|| process.pick_thread(|_| true)))
}

/// The threads that a `PRIO_` kind and an id stand for.
fn prioritised(thread: &Rc<Thread>, kind: u32, id: i32) -> Result<Vec<Rc<Thread>>> {
    let (own, credentials) = (&thread.process, thread.process.credentials());
    let processes: Vec<Rc<Process>> = match kind {
        PRIO_PROCESS => return Ok(Vec::from_iter(scheduled(thread, id).map_err(|_| ESRCH)?)),
        PRIO_PGRP => {
            process::group_members(if id == 0 { own.group.get() } else { own.pid_meant(id as u32) })
        }
        PRIO_USER => {
            let meant = credentials.id_meant(process::IdKind::User, id as u32);
            let uid = if id == 0 { credentials.user.real } else { meant.map_err(|_| ESRCH)? };
            process::all()
                .into_iter()
                .filter(|it| it.credentials().user.real == uid && own.pid_shown(it.pid) != 0)
                .collect()
        }
        _ => return Err(EINVAL),
    };
    ensure(!processes.is_empty(), ESRCH)?;
    Ok(processes.iter().flat_map(|process| process.threads()).collect())
}

fn ensure_may_schedule(thread: &Thread, target: &Thread) -> Result {
    let (own, theirs) = (thread.process.credentials(), target.process.credentials().user);
    let is_same_user = [theirs.real, theirs.effective].contains(&own.user.effective);
    ensure(is_same_user || own.can(CAP_SYS_NICE), EPERM)
}

/// Whether `thread` may give `target` as much of the CPU as `new` does.
fn may_grant(thread: &Thread, target: &Thread, new: Policy) -> bool {
    let (old, limit) = (target.task.policy(), |resource| target.process.limit(resource));
    let is_modest = (new.niceness >= old.niceness
        || (20 - new.niceness) as u64 <= limit(Resource::Niceness))
        && u64::from(new.priority) <= limit(Resource::RealtimePriority).max(old.priority.into())
        && new.kind != SCHED_DEADLINE
        && (new.resets_on_fork || !old.resets_on_fork);
    is_modest || thread.process.credentials().can(CAP_SYS_NICE)
}

fn policy(thread: &Rc<Thread>, tid: i32) -> Result<Policy> {
    Ok(scheduled(thread, tid)?.map(|target| target.task.policy()).unwrap_or_default())
}

fn set_policy(thread: &Rc<Thread>, tid: i32, priority: u32, new: Policy) -> Result<Rc<Thread>> {
    let allowed =
        priority_bound(thread, new.kind, false)?..=priority_bound(thread, new.kind, true)?;
    ensure(allowed.contains(&priority), EINVAL)?;
    let (target, new) =
        (scheduled(thread, tid)?.ok_or(EPERM)?, Policy { priority: priority as u8, ..new });
    ensure_may_schedule(thread, &target)?;
    ensure(may_grant(thread, &target, new), EPERM)?;
    target.task.set_policy(new);
    Ok(target)
}

pub fn getpriority(thread: &Rc<Thread>, kind: u32, id: i32) -> Result<i32> {
    let threads = prioritised(thread, kind, id)?;
    Ok(20 - threads.iter().map(|it| i32::from(it.task.policy().niceness)).min().unwrap_or(0))
}

pub fn setpriority(thread: &Rc<Thread>, kind: u32, id: i32, niceness: i32) -> Result {
    let targets = prioritised(thread, kind, id)?;
    ensure(!targets.is_empty(), EPERM)?;
    targets.iter().try_for_each(|target| {
        let new = Policy { niceness: niceness.clamp(-20, 19) as i8, ..target.task.policy() };
        ensure_may_schedule(thread, target)?;
        ensure(may_grant(thread, target, new), EACCES).map(|()| target.task.set_policy(new))
    })
}

pub async fn sched_yield(_: &Thread) -> Result {
    sched::yield_to_peers().await;
    Ok(())
}

pub fn sched_getscheduler(thread: &Rc<Thread>, tid: i32) -> Result<u32> {
    policy(thread, tid).map(|it| it.kind | if it.resets_on_fork { SCHED_RESET_ON_FORK } else { 0 })
}

pub fn sched_setscheduler(thread: &Rc<Thread>, tid: i32, kind: u32, parameters: usize) -> Result {
    let priority = thread.read_optional::<u32>(parameters)?.ok_or(EINVAL)?;
    let (kind, resets_on_fork) = (kind & !SCHED_RESET_ON_FORK, kind & SCHED_RESET_ON_FORK != 0);
    let new = Policy { kind, resets_on_fork, ..policy(thread, tid)? };
    ensure(kind != SCHED_DEADLINE, EINVAL)?;
    set_policy(thread, tid, priority, new).map(drop)
}

pub fn sched_getparam(thread: &Rc<Thread>, tid: i32, address: usize) -> Result {
    ensure(address != 0, EINVAL)?;
    thread.write(address, &u32::from(policy(thread, tid)?.priority))
}

pub fn sched_setparam(thread: &Rc<Thread>, tid: i32, parameters: usize) -> Result {
    sched_setscheduler(thread, tid, sched_getscheduler(thread, tid)?, parameters)
}

pub fn sched_getattr(
    thread: &Rc<Thread>,
    tid: i32,
    address: usize,
    size: u32,
    flags: u32,
) -> Result {
    ensure(address != 0 && flags == 0, EINVAL)?;
    ensure((size_of::<Attributes>()..=PAGE_SIZE).contains(&(size as usize)), EINVAL)?;
    let (policy, target) = (policy(thread, tid)?, scheduled(thread, tid)?);
    let reserving = target.filter(|_| policy.kind == SCHED_DEADLINE);
    let attributes = Attributes {
        size: size_of::<Attributes>() as u32,
        kind: policy.kind,
        flags: policy.resets_on_fork.into(),
        niceness: policy.niceness.into(),
        priority: policy.priority.into(),
        reservation: reserving.map_or([0; 3], |it| it.hints.get().reservation),
    };
    thread.write(address, &attributes)
}

pub fn sched_setattr(thread: &Rc<Thread>, tid: i32, address: usize, flags: u32) -> Result {
    const LEAST_RUNTIME: u64 = 1024;
    ensure(address != 0 && flags == 0, EINVAL)?;
    let Attributes { size, kind, flags, niceness, priority, reservation } = thread.read(address)?;
    ensure(size == 0 || (size_of::<Attributes>()..=PAGE_SIZE).contains(&(size as usize)), E2BIG)?;
    let new = Policy {
        kind,
        niceness: niceness.clamp(-20, 19) as i8,
        resets_on_fork: flags != 0,
        ..policy(thread, tid)?
    };
    let [runtime, deadline, period] = reservation;
    let reservation = [runtime, deadline, if period == 0 { deadline } else { period }];
    let is_possible = runtime >= LEAST_RUNTIME && reservation.is_sorted();
    ensure(
        flags <= SCHED_FLAG_RESET_ON_FORK.into() && (kind != SCHED_DEADLINE || is_possible),
        EINVAL,
    )?;
    set_policy(thread, tid, priority, new)?.hints.update(|hints| Hints { reservation, ..hints });
    Ok(())
}

pub fn priority_bound(_: &Thread, kind: u32, is_upper: bool) -> Result<u32> {
    match kind {
        SCHED_FIFO | SCHED_RR => Ok(if is_upper { MAX_PRIORITY.into() } else { 1 }),
        SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok(0),
        _ => Err(EINVAL),
    }
}

pub fn sched_rr_get_interval(thread: &Rc<Thread>, tid: i32, address: usize) -> Result {
    let turn = match policy(thread, tid)?.kind {
        SCHED_RR => sched::QUANTUM,
        SCHED_FIFO | SCHED_DEADLINE => 0,
        _ => sched::SLICE,
    };
    thread.write(address, &Timespec::from_nanoseconds(turn))
}

/// The `IOPRIO_WHO_` kinds are the `PRIO_` ones, counted from 1.
pub fn ioprio_get(thread: &Rc<Thread>, kind: u32, id: i32) -> Result<u32> {
    let threads = prioritised(thread, kind.wrapping_sub(1), id)?;
    Ok(threads.iter().map(|it| it.hints.get().io_priority).min().unwrap_or(0))
}

pub fn ioprio_set(thread: &Rc<Thread>, kind: u32, id: i32, io_priority: u32) -> Result {
    const LEVELS: u32 = 8;
    match (io_priority >> IO_CLASS_SHIFT, io_priority % (1 << IO_CLASS_SHIFT)) {
        (1, ..LEVELS) => ensure(thread.process.credentials().can(CAP_SYS_NICE), EPERM)?,
        (0, 0) | (2, ..LEVELS) | (3, _) => {}
        _ => return Err(EINVAL),
    }
    prioritised(thread, kind.wrapping_sub(1), id)?.iter().try_for_each(|target| {
        ensure_may_schedule(thread, target)?;
        target.hints.update(|hints| Hints { io_priority, ..hints });
        Ok(())
    })
}

pub fn sched_getaffinity(
    thread: &Rc<Thread>,
    tid: i32,
    size: u32,
    address: usize,
) -> Result<usize> {
    ensure(size > 0 && size.is_multiple_of(8), EINVAL)?;
    let target = scheduled(thread, tid).map_err(|_| ESRCH)?;
    sched::show_count();
    let set = target.map_or_else(cpus::all, |target| target.task.affinity());
    thread.write(address, &set).map(|()| size_of::<CpuSet>())
}

pub fn sched_setaffinity(thread: &Rc<Thread>, tid: i32, size: u32, address: usize) -> Result {
    let mut set: CpuSet = 0;
    let given = &mut set.as_mut_bytes()[..(size as usize).min(size_of::<CpuSet>())];
    thread.memory().read_bytes(address, given)?;
    let target = scheduled(thread, tid).map_err(|_| ESRCH)?;
    target.iter().try_for_each(|target| ensure_may_schedule(thread, target))?;
    ensure(set & cpus::all() != 0, EINVAL)?;
    target.inspect(|target| target.task.set_affinity(set));
    Ok(())
}

pub fn getcpu(thread: &Thread, cpu: usize, node: usize) -> Result {
    thread.write_optional(cpu, &cpus::current()).and_then(|()| thread.write_optional(node, &0u32))
}
