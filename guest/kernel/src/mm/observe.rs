//! Finding the image's pages that a trial run uses, and keeping copies of them in a snapshot.

use frame::memory::mirror::{self, GROUP};

use super::{Memory, all_memories};
use crate::prelude::*;

frame::global! {
    static OBSERVED: RefCell<Option<BTreeSet<u32>>> = RefCell::new(None);
}

/// From now on each use of a mapped file takes a fault, and is noted.
pub fn start() {
    OBSERVED.replace(Some(BTreeSet::new()));
    for memory in all_memories() {
        for area in memory.areas() {
            memory.unmap_image_pages(area.range);
        }
    }
}

pub(super) fn is_on() -> bool {
    OBSERVED.borrow().is_some()
}

/// The numbers of the pages noted, if any.
pub fn finish() -> Vec<u32> {
    OBSERVED.take().into_iter().flatten().collect()
}

/// Has every process, present and future, use copies of these pages.
pub fn keep_in_ram(pages: Vec<u32>) {
    mirror::fill(pages);
    all_memories().for_each(|memory| memory.space.borrow_mut().adopt_mirror());
}

impl Memory {
    /// Notes the pages of the image that lie in one group with `address`, and returns the group.
    pub(super) fn observe(&self, address: usize) -> Range<usize> {
        let group = address / GROUP * GROUP..address / GROUP * GROUP + GROUP;
        let (areas, mut observed) = (self.areas.borrow(), OBSERVED.borrow_mut());
        for at in group.clone().step_by(PAGE_SIZE) {
            if let Some((inode, index)) = areas.at(at).and_then(|area| area.file_page(at))
                && let (Some(content), Some(observed)) = (inode.content(), &mut *observed)
            {
                content
                    .visit_pages(index..index + 1, |_, page| observed.extend(page.image_index()));
            }
        }
        group
    }
}
