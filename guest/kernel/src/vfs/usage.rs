//! How much RAM and disk files take, and how much more they may.

use abi::message::Shortage;
use frame::host::Gauge;

use super::cache::evict;
use super::{Capacity, PAGE, disk};
use crate::channel::report_no_space;
use crate::mm::{oom, recycle};
use crate::prelude::*;

/// Roughly what a name and its inode take of the kernel's heap.
const NAME_COST: u64 = 512;

/// The pages that count against the disk's limit, whether or not they have left RAM yet.
pub(super) const FOR_DISK: Gauge = Gauge::FILE_PAGES;

frame::global! {
    /// The pages in RAM that can leave it.
    pub(super) static CACHED: Cell<u64> = Cell::new(0);
    /// The pages that cannot.
    pub(super) static PINNED: Cell<u64> = Cell::new(0);
    /// The names that exist only in RAM. The file system that holds one counts it.
    pub static NAMES: Cell<u64> = Cell::new(0);
}

/// The RAM that files' contents take and can give up.
pub fn cached_bytes() -> u64 {
    CACHED.get() * PAGE
}

/// The RAM that they take for good. Killing a process frees none of it.
pub fn pinned_bytes() -> u64 {
    PINNED.get() * PAGE
}

/// The room for files that may go to the disk.
pub fn disk_capacity() -> Capacity {
    let (used, in_ram) = (FOR_DISK.get() * PAGE, (FOR_DISK.get() - disk::pages_used()) * PAGE);
    let backed = match disk::host_room() {
        Ok(room) => (room + evict::share() * PAGE).saturating_sub(in_ram),
        Err(_) => ram_capacity().free,
    };
    let free = frame::host::disk_limit().saturating_sub(used).min(backed);
    Capacity { total: used + free, free, files: None }
}

/// The room for those that stay in RAM.
pub fn ram_capacity() -> Capacity {
    recycle::release();
    let free = room_in_ram();
    Capacity { total: free + pinned_bytes(), free, files: None }
}

/// Fails unless the disk's limit leaves room for `pages` more.
pub fn check_disk_limit(pages: u64) -> Result {
    let fits = FOR_DISK.get().saturating_add(pages) <= frame::host::disk_limit() / PAGE;
    if fits { Ok(()) } else { Err(no_space(Shortage::Disk)) }
}

/// Makes room in RAM for a page that may go to the disk later.
pub(super) fn make_room_in_cache() -> Result {
    let made = if disk::is_absent() { Err(disk::ABSENT) } else { evict::make_room(1) };
    made.or_else(|errno| without_disk(errno, PAGE))
}

/// What becomes of a file that grows by `bytes` when the disk has failed with `errno`.
pub(super) fn without_disk(errno: Errno, bytes: u64) -> Result {
    match errno {
        disk::ABSENT if CACHED.get() + bytes / PAGE <= evict::share() => Ok(()),
        disk::ABSENT => find_room_in_ram(bytes),
        _ => Err(no_space(Shortage::HostDisk)),
    }
}

/// Makes room for a name, or for a page that stays in RAM. While such things take little, they are
/// memory like any other, and a full RAM is its largest user's fault.
pub fn make_room_to_pin() -> Result {
    let is_slight = pinned_bytes() + NAMES.get() * NAME_COST < kept_free();
    if is_slight { Ok(()) } else { find_room_in_ram(PAGE) }
}

/// Makes sure that files in RAM may grow by `bytes`. It kills nobody.
pub(super) fn find_room_in_ram(bytes: u64) -> Result {
    while room_in_ram() < bytes {
        if !oom::release_spare() {
            return Err(no_space(Shortage::Memory));
        }
    }
    Ok(())
}

pub fn room_in_ram() -> u64 {
    let usage = frame::memory::usage();
    usage.limit.saturating_sub(usage.used + kept_free())
}

/// Files stop short of the limit, since no kill frees them: what is left lets a shell start `rm`.
fn kept_free() -> u64 {
    (frame::memory::usage().limit / 4).min(32 << 20)
}

pub(super) fn no_space(shortage: Shortage) -> Errno {
    report_no_space(shortage);
    ENOSPC
}
