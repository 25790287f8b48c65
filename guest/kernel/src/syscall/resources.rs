//! What a process may use, and what it has used.

use super::identity::process;
use crate::prelude::*;
use crate::process::{Count, Credentials, IdKind, Limit, Thread, Usage};
use crate::time::{TICK, Timeval};

/// `struct rusage`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Rusage {
    times: [Timeval; 2],
    peak_kibibytes: usize,
    unused_sizes: [u64; 3],
    faults: [u64; 2],
    swaps: u64,
    sectors: [u64; 2],
    unused_counts: [u64; 3],
    switches: [u64; 2],
}

impl From<Usage> for Rusage {
    fn from(usage: Usage) -> Self {
        Self {
            times: [usage.user, usage.system].map(Timeval::from_nanoseconds),
            peak_kibibytes: usage.peak_resident / 1024,
            faults: [usage.minor_faults(), usage[Count::DiskFaults]],
            sectors: [Count::DiskBytesRead, Count::DiskBytesWritten].map(|it| usage[it] / 512),
            switches: [usage[Count::Waits], usage[Count::Preemptions]],
            ..Self::default()
        }
    }
}

pub fn getrusage(thread: &Thread, who: i32, address: usize) -> Result {
    let own = thread.process.usage();
    let usage = match who {
        RUSAGE_CHILDREN => thread.process.spent_by_children.get(),
        _ if who as u32 == RUSAGE_SELF => own,
        _ if who as u32 == RUSAGE_THREAD => {
            let mut usage = thread.usage();
            usage.peak_resident = own.peak_resident;
            usage
        }
        _ => return Err(EINVAL),
    };
    thread.write(address, &Rusage::from(usage))
}

pub fn times(thread: &Thread, address: usize) -> Result<u64> {
    let usages = [thread.process.usage(), thread.process.spent_by_children.get()];
    thread
        .write_optional(address, &usages.map(|usage| [usage.user / TICK, usage.system / TICK]))?;
    Ok(frame::clock::monotonic() / TICK)
}

/// Stricter than the rule for signals, since a limit can make a setuid program fail at a chosen step.
fn may_limit(ours: &Credentials, theirs: &Credentials) -> bool {
    let is_same = |kind| {
        let ids = theirs.ids(kind);
        [ids.real, ids.effective, ids.saved] == [ours.ids(kind).real; 3]
    };
    is_same(IdKind::User) && is_same(IdKind::Group)
        || theirs.shares_with().is_some_and(|it| it.get() == ours.user.real)
        || ours.can_in(&theirs.namespace, CAP_SYS_RESOURCE)
}

pub fn prlimit(thread: &Thread, pid: i32, resource: u32, new: usize, old: usize) -> Result {
    let (target, credentials) = (process(thread, pid)?, thread.process.credentials());
    ensure(
        target.pid == thread.process.pid || may_limit(&credentials, &target.credentials()),
        EPERM,
    )?;
    let before = target.limits(resource)?;
    if let Some(new) = thread.read_optional::<Limit>(new)? {
        target.set_limits(resource, new, credentials.can(CAP_SYS_RESOURCE))?;
    }
    thread.write_optional(old, &before)
}

/// Returns the old one. All ones only asks for that.
pub fn personality(thread: &Thread, new: u32) -> Result<u32> {
    let personality = &thread.process.personality;
    Ok(if new == u32::MAX { personality.get() } else { personality.replace(new) })
}
