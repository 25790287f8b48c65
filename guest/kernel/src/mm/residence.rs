//! Which of an area's pages are present, and with whom it shares them.

use super::{Area, Backing, Memory, all_memories};
use crate::prelude::*;

/// The bytes of an area that are present, of each sort.
#[derive(Clone, Copy, Default)]
pub struct Residence {
    /// Those of the image, and those of RAM, by whether another process has them too.
    pub shared_clean: usize,
    pub private_clean: usize,
    pub shared_dirty: usize,
    pub private_dirty: usize,
    /// All of them, each divided by the number of those who share it.
    pub proportional: usize,
    /// Those that are no file's.
    pub anonymous: usize,
    pub locked: usize,
}

impl Residence {
    pub fn total(&self) -> usize {
        self.shared_clean + self.private_clean + self.shared_dirty + self.private_dirty
    }
}

impl Memory {
    /// Adds the pages of `area` to `sum`. This looks at every one.
    pub fn add_residence(&self, area: &Area, sum: &mut Residence) {
        // The image's pages have no count, so they are taken to be shared by all who map their file.
        let file = area.file_page(area.range.start).map(|(inode, _)| inode.key());
        let maps_file = |it: &Rc<Memory>| {
            file.is_some_and(|file| it.areas.borrow().of_file(file).next().is_some())
        };
        let users =
            if file.is_some() { all_memories().filter(maps_file).count().max(1) } else { 1 };
        self.space.borrow_mut().update(area.range.clone(), |at, page, access| {
            let is_own = area.owns(at, page);
            // A file holds its page too.
            let sharers = page.holders().map_or(users, |it| (it - usize::from(!is_own)).max(1));
            *match (page.is_image(), sharers) {
                (true, 1) => &mut sum.private_clean,
                (true, _) => &mut sum.shared_clean,
                (false, 1) => &mut sum.private_dirty,
                (false, _) => &mut sum.shared_dirty,
            } += PAGE_SIZE;
            sum.proportional += PAGE_SIZE / sharers;
            sum.anonymous += usize::from(is_own) * PAGE_SIZE;
            sum.locked += usize::from(area.is_locked) * PAGE_SIZE / sharers;
            access
        });
    }

    /// The bytes that are present and a file's: of files that have a name, and of shared memory.
    pub fn resident_of_files(&self) -> [usize; 2] {
        let mut sums = [0; 2];
        for area in self.areas.borrow().overlapping(0..frame::space::USER_END) {
            let Backing::File { inode, .. } = &area.backing else { continue };
            let is_memory = area.is_shared && inode.metadata().links == 0;
            self.space.borrow_mut().update(area.range.clone(), |at, page, access| {
                sums[usize::from(is_memory)] += usize::from(!area.owns(at, page)) * PAGE_SIZE;
                access
            });
        }
        sums
    }

    /// Whether a touch of `at` would find its page in RAM, or in the image.
    pub fn is_at_hand(&self, at: usize) -> bool {
        let is_cached = |area: Area| {
            area.file_page(at).is_some_and(|(it, index)| it.cached_page(index).is_some())
        };
        self.space.borrow().access(at).is_some() || self.area_at(at).is_some_and(is_cached)
    }
}
