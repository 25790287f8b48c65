//! Areas whose faults the kernel does not simply resolve.

use super::{Area, Backing, Fault, Intent, Memory};
use crate::prelude::*;

/// What stands between an area and its pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    /// `MADV_HWPOISON` has made it behave as memory that has failed.
    Poisoned,
    /// The [handler](super::userfault) with this id hears of its faults.
    Handled {
        id: u32,
        /// `UFFDIO_REGISTER_MODE_` bits.
        modes: u8,
        is_write_protected: bool,
    },
}

impl Area {
    /// Whether it is private, and no file's.
    pub fn is_plain_memory(&self) -> bool {
        matches!(self.backing, Backing::Anonymous | Backing::Stack)
    }

    #[inline]
    pub(super) fn is_write_protected(&self) -> bool {
        matches!(self.guard, Some(Guard::Handled { is_write_protected: true, .. }))
    }

    /// A handler follows it neither into a child nor to another address.
    pub(super) fn is_handled(&self) -> bool {
        matches!(self.guard, Some(Guard::Handled { .. }))
    }
}

impl Memory {
    /// Fails unless the guard of `area` lets the page at `at` be provided for `intent`.
    #[cold]
    pub(super) fn pass_guard(&self, area: &Area, at: usize, intent: Intent) -> Result<(), Fault> {
        let Some(Guard::Handled { modes, .. }) = area.guard else { return Err(Fault::Poisoned) };
        let is_withheld = match self.space.borrow().access(at) {
            None => u32::from(modes) & UFFDIO_REGISTER_MODE_MISSING != 0,
            Some(_) => intent == Intent::Write && area.is_write_protected(),
        };
        if is_withheld { Err(Fault::Handled) } else { Ok(()) }
    }

    /// Takes the guard from each area that `suits`. That splits none, so it cannot fail.
    pub(super) fn drop_guards(&self, suits: &dyn Fn(&Area) -> bool) {
        for area in self.areas().into_iter().filter(suits) {
            self.replace_area(Area { guard: None, ..area });
        }
    }

    /// Takes the pages of `range` for good, as if their RAM had failed.
    pub(super) fn poison(&self, range: Range<usize>) -> Result {
        let is_allowed =
            crate::process::current().is_some_and(|it| it.process.credentials().can(CAP_SYS_ADMIN));
        ensure(is_allowed, EPERM)?;
        self.alter(range.clone(), |area| area.guard = Some(Guard::Poisoned)).or(Err(EFAULT))?;
        self.discard(range)
    }
}
