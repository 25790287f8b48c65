//! Moving the pages that runs use most next to each other, before a snapshot.
//!
//! A restore can then ready them in a few huge pages, and leave the rest of RAM shared.

use super::all_memories;
use crate::prelude::*;

/// Moves these pages of RAM to new blocks, as far as each belongs to one process and RAM lasts.
pub fn gather(mut pages: Vec<u32>) {
    pages.sort_unstable();
    frame::memory::retire_blocks();
    for memory in all_memories() {
        let (mut space, mut found) = (memory.space.borrow_mut(), Vec::new());
        space.update(0..frame::space::USER_END, |at, page, access| {
            let is_listed = page.ram_index().is_some_and(|it| pages.binary_search(&it).is_ok());
            found.extend((is_listed && page.is_exclusive()).then_some(at));
            access
        });
        for at in found {
            let Some((page, access)) = space.get(at) else { continue };
            if page.duplicate().and_then(|copy| space.map(at, copy, access)).is_err() {
                return;
            }
        }
    }
}
