//! `madvise`: what a program says that it will do with its memory.

use super::{Area, Fault, Intent, Memory};
use crate::prelude::*;

impl Memory {
    /// Follows one of the `MADV_` values. Parts of `range` that are not mapped make it fail at last.
    pub fn advise(self: &Rc<Self>, range: Range<usize>, advice: u32) -> Result {
        let refuses = |area: &Area| match advice {
            MADV_DONTNEED | MADV_REMOVE | MADV_COLD | MADV_PAGEOUT => area.is_locked,
            MADV_FREE => area.is_locked || !area.is_plain_memory(),
            MADV_WIPEONFORK | MADV_HWPOISON => !area.is_plain_memory(),
            // No pages are ever merged.
            MADV_MERGEABLE | MADV_UNMERGEABLE => true,
            _ => false,
        };
        let is_known = matches!(advice, MADV_NORMAL..=MADV_DONTNEED | MADV_FREE..=MADV_DONTNEED_LOCKED | MADV_HWPOISON);
        ensure(is_known && !self.areas.borrow().overlapping(range.clone()).any(refuses), EINVAL)?;
        let alter = |change: &dyn Fn(&mut Area)| self.alter(range.clone(), change);
        let forget = |kind| alter(&|area| _ = area.fork_advice.take_if(|it| *it == kind));
        match advice {
            _ if range.is_empty() => Ok(()),
            MADV_DONTNEED | MADV_DONTNEED_LOCKED | MADV_FREE => self.discard(range),
            MADV_DONTFORK => alter(&|area| area.fork_advice = Some(advice)),
            MADV_WIPEONFORK => {
                self.note_wiped_area();
                alter(&|area| area.fork_advice = Some(advice))
            }
            MADV_DOFORK => forget(MADV_DONTFORK),
            MADV_KEEPONFORK => forget(MADV_WIPEONFORK),
            MADV_HUGEPAGE | MADV_NOHUGEPAGE => {
                alter(&|area| area.refuses_huge_pages = advice == MADV_NOHUGEPAGE)
            }
            MADV_DONTDUMP | MADV_DODUMP => {
                alter(&|area| area.is_left_out_of_core = advice == MADV_DONTDUMP)
            }
            MADV_HWPOISON => self.poison(range),
            MADV_REMOVE => self.punch_holes(range),
            MADV_POPULATE_READ => self.fault_in(range, Intent::Read),
            MADV_POPULATE_WRITE => self.fault_in(range, Intent::Write),
            // Hints about paging.
            _ => self.ensure_mapped(range),
        }
    }

    fn punch_holes(&self, range: Range<usize>) -> Result {
        for area in self.areas_in(range.clone()) {
            let part = area.clamp(range.clone());
            let (inode, page) = area.file_page(part.start).ok_or(EINVAL)?;
            ensure(area.is_shared && area.may_write, EACCES)?;
            let start = page * PAGE_SIZE as u64;
            inode.punch_hole(start..start + part.len() as u64)?;
        }
        self.ensure_mapped(range)
    }

    /// Provides every page of `range`.
    pub(super) fn fault_in(&self, range: Range<usize>, intent: Intent) -> Result {
        range.step_by(PAGE_SIZE).try_for_each(|at| {
            let is_ready = self.space.borrow().access(at).is_some_and(|it| intent.is_met_by(it));
            let outcome = if is_ready { Ok(()) } else { self.resolve(at, intent) };
            outcome.map_err(|fault| match fault {
                Fault::Forbidden => EINVAL,
                Fault::BeyondFile | Fault::Handled | Fault::Poisoned => EFAULT,
                Fault::Unmapped | Fault::OutOfMemory => ENOMEM,
            })
        })
    }
}
