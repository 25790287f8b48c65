//! Locking memory.

use super::memory_limits::ensure_lockable;
use crate::mm::{Lock, page_floor, page_range};
use crate::prelude::*;
use crate::process::Thread;

fn pages_around(address: usize, length: usize) -> Result<Range<usize>> {
    address.checked_add(length).ok_or(EINVAL)?;
    page_range(page_floor(address), length + address % PAGE_SIZE)
}

pub fn mlock(thread: &Thread, address: usize, length: usize, flags: u32) -> Result {
    only_flags(flags, MLOCK_ONFAULT)?;
    let (memory, range) = (thread.memory(), pages_around(address, length)?);
    let added = range.len() - memory.bytes_in(range.clone(), &|area| area.is_locked);
    ensure_lockable(thread, memory.totals().locked + added, ENOMEM)?;
    let lock = if flags == 0 { Lock::AtOnce } else { Lock::OnFault };
    if range.is_empty() { Ok(()) } else { memory.set_lock(range, Some(lock)) }
}

pub fn munlock(thread: &Thread, address: usize, length: usize) -> Result {
    let range = pages_around(address, length)?;
    if range.is_empty() { Ok(()) } else { thread.memory().set_lock(range, None) }
}

pub fn mlockall(thread: &Thread, flags: u32) -> Result {
    let (memory, has) = (thread.memory(), |flag| flags & flag != 0);
    only_flags(flags, MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)?;
    ensure(has(MCL_CURRENT | MCL_FUTURE), EINVAL)?;
    ensure_lockable(thread, if has(MCL_CURRENT) { memory.mapped_bytes() } else { 0 }, ENOMEM)?;
    let lock = if has(MCL_ONFAULT) { Lock::OnFault } else { Lock::AtOnce };
    memory.future_lock.set(has(MCL_FUTURE).then_some(lock));
    if has(MCL_CURRENT) {
        memory.set_lock_on_all(Some(lock));
    }
    Ok(())
}

pub fn munlockall(thread: &Thread) -> Result {
    thread.memory().future_lock.take();
    thread.memory().set_lock_on_all(None);
    Ok(())
}
