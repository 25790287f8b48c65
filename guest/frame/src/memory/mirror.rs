//! Copies in RAM of the image's most used pages, which stand in for them.
//!
//! A restored guest pays for its first touch of each page. The host can ready a snapshot's RAM in
//! bulk, and under shadow paging it then maps a whole [`GROUP`] for one fault. It can do neither
//! for the image, which is read-only and shared.

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use abi::layout::{BLOCK, IMAGE, PAGE};

use super::PAGE_SIZE;
use super::frames::FRAMES;
use crate::physical::Physical;

/// The size of the aligned run of addresses that shadow paging maps for one fault, as far as its
/// first page of the image.
pub const GROUP: usize = 8 * PAGE_SIZE;

/// A block's first frame is its header.
const PER_BLOCK: u64 = BLOCK / PAGE - 1;

crate::global! {
    /// The numbers of the image's pages that have a copy, in the order of both.
    static PAGES: RefCell<Vec<u32>> = RefCell::default();
    /// The first block of copies, and the length from there to the end of the last copy.
    static PLACE: Cell<(u64, u64)> = Cell::new((0, 0));
}

/// Copies these pages of the image, as far as RAM allows. Only the first call has any effect.
/// Spaces that exist already keep their pages until they [adopt] the copies.
///
/// [adopt]: crate::space::AddressSpace::adopt_mirror
pub fn fill(mut pages: Vec<u32>) {
    if !PAGES.borrow().is_empty() {
        return;
    }
    pages.retain(|&page| (page as usize) < super::image().len() / PAGE_SIZE);
    pages.sort_unstable();
    pages.dedup();
    let (mut first, mut end, mut copied) = (None, 0, 0);
    for part in pages.chunks(PER_BLOCK as usize) {
        let Some(block) = FRAMES.open_next_block(part.len(), first.map(|_| end)) else { break };
        for (frame, &page) in (1..).zip(part) {
            Physical.copy(IMAGE + u64::from(page) * PAGE, block + frame * PAGE, PAGE_SIZE);
        }
        end = block + (1 + part.len() as u64) * PAGE;
        let first = *first.get_or_insert(block);
        PLACE.set((first, end - first));
        copied += part.len();
    }
    pages.truncate(copied);
    PAGES.replace(pages);
}

/// Where to find the page of the image at `address`.
#[inline]
pub(crate) fn best_address(address: u64) -> u64 {
    let position = PAGES.borrow().binary_search(&(((address - IMAGE) / PAGE) as u32));
    position.map_or(address, |position| {
        let (block, frame) = (position as u64 / PER_BLOCK, 1 + position as u64 % PER_BLOCK);
        PLACE.get().0 + block * BLOCK + frame * PAGE
    })
}

#[inline]
pub(crate) fn holds(address: u64) -> bool {
    let (start, len) = PLACE.get();
    address.wrapping_sub(start) < len
}
