//! What a process may use, and what it has used.

use super::identity::process;
use crate::prelude::*;
use crate::process::{Limit, Thread, Usage};
use crate::time::{TICK, Timeval};

/// `struct rusage`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Rusage {
    times: [Timeval; 2],
    peak_kibibytes: usize,
    uncounted: [u64; 13],
}

impl From<Usage> for Rusage {
    fn from(usage: Usage) -> Self {
        let times = [usage.user, usage.system].map(Timeval::from_nanoseconds);
        Self { times, peak_kibibytes: usage.peak_resident / 1024, uncounted: [0; 13] }
    }
}

pub fn getrusage(thread: &Thread, who: i32, address: usize) -> Result {
    let own = thread.process.usage();
    let usage = match who {
        RUSAGE_CHILDREN => thread.process.spent_by_children.get(),
        _ if who as u32 == RUSAGE_SELF => own,
        _ if who as u32 == RUSAGE_THREAD => {
            Usage { peak_resident: own.peak_resident, ..thread.usage() }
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

pub fn prlimit(thread: &Thread, pid: i32, resource: u32, new: usize, old: usize) -> Result {
    let (target, credentials) = (process(thread, pid)?, thread.process.credentials());
    ensure(credentials.may_signal(&target.credentials()), EPERM)?;
    let before = target.limits(resource)?;
    if let Some(new) = thread.read_optional::<Limit>(new)? {
        target.set_limits(resource, new, credentials.can(CAP_SYS_RESOURCE))?;
    }
    thread.write_optional(old, &before)
}
