//! Moving the pages that runs use most next to each other, before a snapshot.
//!
//! A restore copies them, in a few huge pages, and leaves the rest of RAM shared. A copy saves a run
//! time in two ways. Writing to it takes no second fault. And under shadow paging, one fault maps a
//! whole [`GROUP`] of addresses, but only as far as the first page that is not a copy. So a page that
//! no run uses can be worth moving too, for the sake of those after it.

use abi::message::PageUse;
use frame::memory::mirror::GROUP;
use frame::space::BLOCK_SIZE;

use super::{Memory, all_memories};
use crate::prelude::*;

// What things cost a run, in hundredths of a microsecond for each percent of chance.
const FAULT: i32 = 800;
const COPY_ON_WRITE: i32 = 1400;
const MAPPING_AHEAD: i32 = 70;

/// What half the pages of a further block must save. A copy costs far less in a busy host, but huge
/// pages are dear after a pause, and they are a sandbox's own memory.
const PRICE: i32 = 100 * 300;
/// What it must save to go in a block that is copied anyway.
const LEAST_PRICE: i32 = 100 * 40;

/// Each page that is moved leaves a hole in the snapshot.
const MOST_BLOCKS: usize = 32;

/// Room among the hot pages for what the kernel allocates in a short run.
const HEAP_PAGES: usize = 8;

const PER_GROUP: usize = GROUP / PAGE_SIZE;
/// A block's first frame is its header.
const PER_BLOCK: usize = BLOCK_SIZE / PAGE_SIZE - 1;

struct Group {
    memory: Rc<Memory>,
    start: usize,
    /// None for a page that cannot be moved: it is missing, or is not one process's alone.
    pages: [Option<PageUse>; PER_GROUP],
}

pub fn gather(uses: &[PageUse]) {
    let groups = groups(uses);
    let is_usual = |it: &&PageUse| it.written > 50;
    let movable = groups.iter().flat_map(|group| group.pages.iter().flatten());
    // The others are the kernel's, or free. A run takes its new pages from what is left of the last block.
    let spare =
        uses.iter().filter(is_usual).count().saturating_sub(movable.filter(is_usual).count());
    let needed = |price| {
        spare
            + groups.iter().map(|it| choose(&it.pages, price).count_ones() as usize).sum::<usize>()
    };
    let blocks = (needed(PRICE) + PER_BLOCK / 2) / PER_BLOCK;
    let room = blocks.clamp(1, MOST_BLOCKS) * PER_BLOCK;
    let mut prices =
        core::iter::successors(Some(LEAST_PRICE), |price| price.checked_add(price / 32));
    let Some(price) = prices.find(|&price| needed(price) <= room) else { return };

    frame::memory::retire_blocks();
    frame::memory::renew_heap(HEAP_PAGES);
    for Group { memory, start, pages } in &groups {
        let (chosen, mut space) = (choose(pages, price), memory.space.borrow_mut());
        for at in
            (0..PER_GROUP).filter(|index| chosen >> index & 1 != 0).map(|it| start + it * PAGE_SIZE)
        {
            let Some((page, access)) = space.get(at) else { continue };
            if page.duplicate().and_then(|copy| space.map(at, copy, access)).is_err() {
                return;
            }
        }
    }
}

/// The groups in which a page that can be moved is used.
fn groups(uses: &[PageUse]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for memory in all_memories() {
        memory.space.borrow_mut().update(0..frame::space::USER_END, |at, page, access| {
            let start = at / GROUP * GROUP;
            if groups.last().is_none_or(|it| it.start != start || !Rc::ptr_eq(&it.memory, &memory))
            {
                groups.pop_if(|it| !it.is_used());
                groups.push(Group { memory: memory.clone(), start, pages: [None; _] });
            }
            let find = |page| uses.binary_search_by_key(&page, |it| it.page).map(|it| uses[it]);
            let movable = page.ram_index().filter(|_| page.is_exclusive());
            if let Some(group) = groups.last_mut() {
                group.pages[(at - start) / PAGE_SIZE] =
                    movable.map(|it| find(it).unwrap_or_default());
            }
            access
        });
    }
    groups
}

impl Group {
    fn is_used(&self) -> bool {
        self.pages.iter().flatten().any(|page| page.touched > 0)
    }
}

/// A bit for each page of a group that is best moved, if each costs `price`: some pages from its
/// start, and any later one that is written often enough.
fn choose(pages: &[Option<PageUse>; PER_GROUP], price: i32) -> u8 {
    let alone = |page: &PageUse| i32::from(page.written) * COPY_ON_WRITE - price;
    let (mut gain, mut likeliest, mut best) = (0, 0, (0, 0));
    for (count, page) in (1..).zip(pages.iter().map_while(Option::as_ref)) {
        gain += i32::from(page.touched) * FAULT + alone(page).min(0);
        likeliest = likeliest.max(i32::from(page.touched));
        // One fault remains, and it has more to map.
        let left = gain - likeliest * (FAULT + count * MAPPING_AHEAD);
        best = best.max((left, -count));
    }
    let is_chosen =
        |index: usize| (index as i32) < -best.1 || pages[index].is_some_and(|it| alone(&it) > 0);
    (0..PER_GROUP).fold(0, |bits, index| bits | u8::from(is_chosen(index)) << index)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A character for each page: `w`ritten, `r`ead, unused, or a space if it cannot be moved.
    fn chosen(group: &[u8; PER_GROUP]) -> String {
        let page = |letter| PageUse {
            page: 0,
            touched: if letter == b'.' { 0 } else { 100 },
            written: if letter == b'w' { 100 } else { 0 },
        };
        let bits = choose(&group.map(|letter| (letter != b' ').then(|| page(letter))), 100 * 200);
        (0..PER_GROUP).map(|index| if bits >> index & 1 != 0 { '#' } else { '-' }).collect()
    }

    #[test]
    fn unused_pages_are_moved_only_to_join_used_ones_from_a_groups_start() {
        assert_eq!(chosen(b"..r....."), "--------");
        assert_eq!(chosen(b"......w."), "------#-");
        assert_eq!(chosen(b".wr.w..."), "#####---");
        assert_eq!(chosen(b"ww.....r"), "##------");
        assert_eq!(chosen(b" rrwrr.."), "---#----");
    }
}
