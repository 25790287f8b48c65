//! The allocator and the page tables, over simulated RAM.

use std::collections::BTreeMap;

use frame::memory::{self, PAGE_SIZE, Page};
use frame::space::{Access, AddressSpace, BLOCK_SIZE, USER_END};

const NONE: Access = Access { read: false, write: false, execute: false };
const READ: Access = Access { read: true, ..NONE };
const WRITE: Access = Access { write: true, ..READ };

fn seeded() -> impl FnMut(usize) -> usize {
    let mut seed = 1_u64;
    move |below| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % below
    }
}

#[test]
fn pages_run_out_before_the_reserve_and_come_back_as_zeros() {
    let pages: Vec<Page> = std::iter::from_fn(|| Page::zeroed().ok()).collect();
    let usage = memory::usage();
    assert!((4 << 20..9 << 20).contains(&(usage.limit - usage.used)), "{usage:?}");
    assert!(!memory::is_low());
    assert!(pages.is_sorted_by_key(Page::id));
    pages[7].write(100, b"secret");
    let id = pages[7].id();
    drop(pages);

    let again: Vec<Page> = (0..8).map(|_| Page::zeroed().unwrap()).collect();
    let mut bytes = [1; 6];
    again[7].read(100, &mut bytes);
    assert_eq!((again[7].id(), bytes), (id, [0; 6]));
}

#[test]
fn copies_stop_at_the_first_page_that_refuses() {
    memory::install_image(b"an image");
    let mut space = AddressSpace::new().unwrap();
    space.map(0x1000, Page::zeroed().unwrap(), WRITE).unwrap();
    space.map(0x2000, Page::of_image(0).unwrap(), WRITE).unwrap();
    space.map(0x3000, Page::zeroed().unwrap(), NONE).unwrap();
    assert!(Page::of_image(1).is_none());
    assert_eq!(space.access(0x2000), Some(READ));
    assert_eq!(space.write(0x1ffe, b"abcd"), 2);
    let mut bytes = [0; 2 * PAGE_SIZE];
    assert_eq!(space.read(0x1ffe, &mut bytes), 2 + PAGE_SIZE);
    assert_eq!(&bytes[..10], b"aban image");
    assert_eq!(space.read(usize::MAX, &mut bytes), 0);
}

#[test]
fn a_space_agrees_with_a_model_and_leaks_no_page() {
    let mut random = seeded();
    let page = Page::zeroed().unwrap();
    let mut space = AddressSpace::new().unwrap();
    let mut model = BTreeMap::new();
    for _ in 0..5000 {
        let at = (random(4) << 45) + (random(40) << 29) + random(1024) * PAGE_SIZE;
        let range = at..(at + (PAGE_SIZE << random(22))).min(USER_END);
        let access = [NONE, READ, WRITE][random(3)];
        match random(8) {
            0 => {
                space.unmap(range.clone());
                model.retain(|at, _| !range.contains(at));
            }
            1 => {
                let mut seen = Vec::new();
                space.update(range.clone(), |at, _, old| {
                    seen.push((at, old));
                    access
                });
                let expected =
                    model.range_mut(range).map(|(&at, old)| (at, std::mem::replace(old, access)));
                assert_eq!(seen, expected.collect::<Vec<_>>());
            }
            _ => {
                space.map(at, page.clone(), access).unwrap();
                model.insert(at, access);
            }
        }
        assert_eq!((space.resident(), space.access(at)), (model.len(), model.get(&at).copied()));
    }
    assert!(!page.is_exclusive());
    drop(space);
    assert!(page.is_exclusive());
}

#[test]
fn a_wandering_mapping_does_not_pile_up_tables() {
    let mut space = AddressSpace::new().unwrap();
    let before = memory::usage().used;
    for at in (0..5000).map(|step| step << 30) {
        space.map(at, Page::zeroed().unwrap(), WRITE).unwrap();
        space.unmap(at..at + PAGE_SIZE);
    }
    assert!(memory::usage().used - before < 1 << 20);
}

#[test]
fn a_huge_page_agrees_with_a_model_whatever_changes_in_it() {
    const PAGES: usize = 3 * BLOCK_SIZE / PAGE_SIZE;
    let image = (0..PAGES).flat_map(|page| [page as u8; PAGE_SIZE]);
    memory::install_image(Vec::from_iter(image).leak());
    let (all, mut random) = (BLOCK_SIZE..4 * BLOCK_SIZE, seeded());
    for _ in 0..40 {
        let mut space = AddressSpace::new().unwrap();
        let mut model = Vec::from_iter((0..PAGES).map(|page| Some((page as u8, READ))));
        for (page, at) in all.clone().step_by(PAGE_SIZE).enumerate() {
            space.map(at, Page::of_image(page).unwrap(), READ).unwrap();
        }
        space.join(all.clone());
        space.update(all.clone(), |_, _, access| access);
        assert_eq!(space.huge_pages().count(), 3);

        let page = random(PAGES);
        let at = all.start + page * PAGE_SIZE;
        model[page] = [None, Some((0, WRITE)), Some((page as u8, NONE))][random(3)];
        match model[page] {
            None => space.unmap(at..at + 1),
            Some((_, WRITE)) => space.map(at, Page::zeroed().unwrap(), WRITE).unwrap(),
            Some(_) => space.update(at..at + 1, |_, _, _| NONE),
        }
        // Tables come and go elsewhere, until the empty ones are freed.
        for far in (1..100).map(|index| index << 30) {
            space.map(far, Page::zeroed().unwrap(), READ).unwrap();
            space.unmap(far..far + 1);
        }
        space.join(all.clone());
        assert_eq!(space.huge_pages().count(), 2);
        assert!(space.huge_pages().all(|start| start != at / BLOCK_SIZE * BLOCK_SIZE));
        for (expected, at) in model.into_iter().zip(all.clone().step_by(PAGE_SIZE)) {
            let found = space.get(at).map(|(page, access)| {
                let mut byte = [0];
                page.read(0, &mut byte);
                (byte[0], access)
            });
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn retired_blocks_are_used_last_but_are_not_lost() {
    let take_all = || Vec::from_iter(std::iter::from_fn(|| Page::zeroed().ok()));
    let early = Vec::from_iter((0..2000).map(|_| Page::zeroed().unwrap()));
    let (first, last) = (early[0].id(), early[1999].id());
    memory::retire_blocks();
    drop(early);
    let pages = take_all();
    assert!(pages[0].id() > last);
    assert!(pages.iter().any(|page| page.id() == first));
    let count = pages.len();
    drop(pages);
    assert_eq!(take_all().len(), count);
}

#[test]
fn trimming_spares_live_pages_and_new_ones_are_still_zeros() {
    let mut random = seeded();
    let mut space = AddressSpace::new().unwrap();
    let (mut live, mut peak) = (Vec::<Page>::new(), 0);
    let mark = |page: &Page| page.id().to_le_bytes();
    for round in 0..12 {
        for _ in 0..random(12_000) {
            let page = Page::zeroed().unwrap();
            assert!(page.is_zeros());
            page.write(8, &mark(&page));
            live.push(page);
        }
        let blocks = BLOCK_SIZE..(2 + random(12)) * BLOCK_SIZE;
        for start in blocks.clone().step_by(BLOCK_SIZE) {
            space.map_block(start, WRITE).unwrap();
        }
        for at in blocks.clone().step_by(PAGE_SIZE) {
            assert!(space.get(at).unwrap().0.is_zeros());
            assert_eq!(space.write(at, b"used"), 4);
        }
        peak = peak.max(memory::usage().used);
        space.unmap(blocks);
        live.truncate(random(live.len() + 1));
        live.retain(|_| round % 2 == 0 || random(3) > 0);
        if round % 3 == 0 {
            memory::scrub();
        }
        assert!(memory::untrimmed() > 0);
        memory::trim();
        assert_eq!(memory::untrimmed(), 0);
        for page in &live {
            let mut found = [0; 8];
            page.read(8, &mut found);
            assert!(found == mark(page) && !memory::is_free(page.ram_index().unwrap()));
        }
    }
    live.clear();
    memory::trim();
    assert!(memory::usage().used < 3 << 20, "{:?}", memory::usage());
    // What was given back is used again, before any more is.
    let last = Page::zeroed().unwrap().ram_index().unwrap();
    assert!(u64::from(last) * (PAGE_SIZE as u64) < peak);
}
