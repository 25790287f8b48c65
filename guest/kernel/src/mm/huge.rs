//! Huge pages for large heaps: one fault for 2 MiB, in the guest and on the host.
//!
//! A block gets one when a program walks into it, or has touched a dozen spots of it. Either is a
//! guess that can waste much, so the pages that are still zeros go back when RAM runs short.

use frame::space::{BLOCK_SIZE, USER_END};

use super::{Area, Backing, Memory, all_memories};
use crate::prelude::*;

/// How far a program must have walked through its memory to be taken to go on.
const WALK: usize = 128 * PAGE_SIZE;
/// How many pages of a block are present when spots are being touched at random.
const SPOTS: Range<usize> = 12..32;

/// An address space's history with huge pages.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Use {
    #[default]
    NotYet,
    Begun,
    /// RAM has run short, so it has given back what it could and gets no more.
    Ended,
}

impl Memory {
    /// Maps the block around `at` as a huge page, if it is about to be written and that looks
    /// worthwhile. Says whether it did.
    pub(super) fn try_huge_page(&self, area: &Area, at: usize, is_sparse: bool) -> bool {
        let start = at / BLOCK_SIZE * BLOCK_SIZE;
        let (block, usage) = (start..start + BLOCK_SIZE, frame::memory::usage());
        let mut space = self.space.borrow_mut();
        if !matches!(area.backing, Backing::Anonymous)
            || area.refuses_huge_pages
            || self.huge_pages.get() == Use::Ended
            || area.clamp(block.clone()) != block
            || usage.used > usage.limit / 4 * 3
            || space.access(at).is_some()
        {
            return false;
        }
        let was_written = |at| space.access(at).is_some_and(|access| access.write);
        let is_walk = at >= area.range.start + WALK
            && [PAGE_SIZE, WALK / 2, WALK].into_iter().all(|back| was_written(at - back));
        let mut is_spotted = || {
            let mut present = 0;
            space.update(block.clone(), |_, _, access| {
                present += 1;
                access
            });
            SPOTS.contains(&present)
        };
        let is_worthwhile = is_walk || is_sparse && is_spotted();
        let is_mapped = is_worthwhile && space.map_block(start, area.access()).is_ok();
        if is_mapped {
            self.huge_pages.set(Use::Begun);
        }
        is_mapped
    }

    /// Frees the anonymous pages that are zeros, if huge pages may have brought any.
    pub(super) fn release_zeros(&self) -> bool {
        if self.huge_pages.get() != Use::Begun {
            return false;
        }
        self.huge_pages.set(Use::Ended);
        let areas = self.areas.borrow();
        for area in areas.overlapping(0..USER_END).filter(|it| {
            matches!(it.backing, Backing::Anonymous) && !it.is_locked && it.guard.is_none()
        }) {
            self.space.borrow_mut().unmap_where(area.range.clone(), |page| page.is_zeros());
        }
        true
    }
}

/// Takes back the unused parts of huge pages, and says whether there may have been any. No address
/// space may be borrowed.
pub(super) fn release_unused() -> bool {
    all_memories().filter(|memory| memory.release_zeros()).count() > 0
}
