//! Huge pages for large heaps: one fault for 2 MiB, in the guest and on the host.
//!
//! A block gets one when a program walks into it, or has touched a dozen spots of it. Either is a
//! guess that can waste much, so the pages that are still zeros go back when RAM runs short.

use frame::space::BLOCK_SIZE;

use super::{Area, Backing, Memory, all_memories};
use crate::prelude::*;

/// How far a program must have walked through its memory to be taken to go on.
const WALK: usize = 128 * PAGE_SIZE;
/// How many pages of a block are present when spots are being touched at random.
const SPOTS: Range<usize> = 12..32;

impl Memory {
    /// Maps the block around `at` as a huge page, if it is about to be written and that looks
    /// worthwhile. Says whether it did.
    pub(super) fn try_huge_page(&self, area: &Area, at: usize, is_sparse: bool) -> bool {
        let start = at / BLOCK_SIZE * BLOCK_SIZE;
        let (block, usage) = (start..start + BLOCK_SIZE, frame::memory::usage());
        let mut space = self.space.borrow_mut();
        if !matches!(area.backing, Backing::Anonymous)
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
        let mut guesses = self.guessed_blocks.borrow_mut();
        let Some(guesses) = guesses.as_mut().filter(|_| is_walk || is_sparse && is_spotted())
        else {
            return false;
        };
        guesses.insert(start);
        space.map_block(start, area.access()).is_ok()
    }

    pub(super) fn release_guessed_zeros(&self) -> bool {
        let Some(blocks) = self.guessed_blocks.borrow_mut().take_if(|it| !it.is_empty()) else {
            return false;
        };
        let (mut space, areas) = (self.space.borrow_mut(), self.areas.borrow());
        let is_anonymous =
            |at| areas.at(at).is_some_and(|it| matches!(it.backing, Backing::Anonymous));
        for at in
            blocks.into_iter().flat_map(|start| (start..start + BLOCK_SIZE).step_by(PAGE_SIZE))
        {
            if is_anonymous(at) && space.get(at).is_some_and(|(page, _)| page.is_zeros()) {
                space.unmap(at..at + PAGE_SIZE);
            }
        }
        true
    }
}

/// Takes back the unused parts of huge pages, and says whether there were any huge
/// pages. Their processes get no more. No address space may be borrowed.
pub(super) fn release_guesses() -> bool {
    all_memories().filter(|memory| memory.release_guessed_zeros()).count() > 0
}
