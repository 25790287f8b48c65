//! Finding the image's pages that a trial run uses, and keeping copies of them in a snapshot.

use frame::memory::mirror::{self, GROUP};
use frame::space::BLOCK_SIZE;

use super::{Area, Memory, all_memories};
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
    /// Notes the pages of the image that lie in one group with `address`, or in one huge page, and
    /// returns their addresses.
    pub(super) fn observe(&self, address: usize) -> Range<usize> {
        let around = |size: usize| address / size * size..address / size * size + size;
        let range = around(if self.can_be_huge(around(BLOCK_SIZE)) { BLOCK_SIZE } else { GROUP });
        let areas = self.areas.borrow();
        let pages = range.clone().step_by(PAGE_SIZE).filter_map(|at| image_page(areas.at(at)?, at));
        OBSERVED.borrow_mut().get_or_insert_default().extend(pages);
        range
    }

    fn can_be_huge(&self, block: Range<usize>) -> bool {
        let is_in_step = |area: &Area| {
            let at = area.clamp(block.clone()).start;
            image_page(area, at)
                .is_some_and(|page| page as usize * PAGE_SIZE % BLOCK_SIZE == at - block.start)
        };
        let areas = self.areas.borrow();
        let mut parts = areas.overlapping(block.clone());
        areas.covers(block.clone()) && parts.all(|area| !area.access().write && is_in_step(area))
    }
}

/// The number of the image's page that lies behind `at`.
fn image_page(area: &Area, at: usize) -> Option<u32> {
    let (inode, index) = area.file_page(at)?;
    inode.cached_page(index)?.image_index()
}
