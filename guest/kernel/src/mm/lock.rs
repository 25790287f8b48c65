//! `mlock`. There is no swap, so locking memory comes down to providing its pages, and counting it.

use super::{Area, Backing, Intent, Memory, can_populate};
use crate::prelude::*;

/// When the pages of a locked area are provided.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    AtOnce,
    OnFault,
}

impl Memory {
    /// Locks `range`, or unlocks it.
    pub fn set_lock(&self, range: Range<usize>, lock: Option<Lock>) -> Result {
        self.alter(range.clone(), |area| {
            area.is_locked = lock.is_some() && !matches!(area.backing, Backing::Kernel(_));
        })?;
        let mut areas =
            self.areas_in(range.clone()).into_iter().filter(|_| lock == Some(Lock::AtOnce));
        areas.try_for_each(|area| self.provide_locked(&area, area.clamp(range.clone())))
    }

    /// The same for every area, as far as each has pages to give.
    pub fn set_lock_on_all(&self, lock: Option<Lock>) {
        for area in self.areas() {
            // All of the stack that the limit allows is mapped from the start.
            let is_stack = matches!(area.backing, Backing::Stack);
            let _ =
                self.set_lock(area.range, lock.map(|it| if is_stack { Lock::OnFault } else { it }));
        }
    }

    /// A child's memory starts unlocked.
    pub(super) fn drop_inherited_locks(&self) {
        if self.totals().locked > 0 {
            self.set_lock_on_all(None);
        }
    }

    fn provide_locked(&self, area: &Area, range: Range<usize>) -> Result {
        let takes_ram = area.access().write && !area.is_shared;
        let is_missing = |&at: &usize| self.space.borrow().access(at).is_none();
        ensure(area.access().read, ENOMEM)?;
        if takes_ram && !can_populate(range.len()) {
            let mut missing = range.clone().step_by(PAGE_SIZE).filter(is_missing);
            let room = crate::vfs::usage::room_in_ram() as usize / PAGE_SIZE;
            ensure(missing.nth(room).is_none(), EAGAIN)?;
        }
        self.fault_in(range, if takes_ram { Intent::Write } else { Intent::Read }).or(Err(ENOMEM))
    }
}
