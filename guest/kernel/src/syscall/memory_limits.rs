//! The resource limits that hold a process's memory.

use crate::mm::Memory;
use crate::prelude::*;
use crate::process::{Limit, Resource, Thread};

/// Whether the process's limit on `resource` lets `total` grow. Without a limit, `growth` is not asked.
pub fn is_within(
    thread: &Thread,
    resource: Resource,
    total: usize,
    growth: &dyn Fn() -> usize,
) -> bool {
    let limit = thread.process.limit(resource);
    limit == Limit::NONE || total.saturating_add(growth()) as u64 <= limit
}

/// Fails unless the process's limits let its memory grow by so many bytes of this kind.
pub fn ensure_room(
    thread: &Thread,
    memory: &Memory,
    growth: &dyn Fn() -> usize,
    is_data: bool,
    is_locked: bool,
) -> Result {
    let totals = memory.totals();
    if is_locked {
        ensure_lockable(thread, totals.locked.saturating_add(growth()), EAGAIN)?;
    }
    ensure(is_within(thread, Resource::AddressSpace, totals.mapped, growth), ENOMEM)?;
    ensure(!is_data || is_within(thread, Resource::Data, totals.data, growth), ENOMEM)
}

/// Fails with `errno` if the process may not have `bytes` locked.
pub fn ensure_lockable(thread: &Thread, bytes: usize, errno: Errno) -> Result {
    let limit = thread.process.limit(Resource::LockedMemory);
    let is_allowed = limit > 0 && bytes as u64 <= limit;
    ensure(
        is_allowed || thread.process.credentials().can(CAP_IPC_LOCK),
        if limit == 0 { EPERM } else { errno },
    )
}
