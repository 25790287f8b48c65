//! The allocator and the page tables, over simulated RAM.

use std::collections::BTreeMap;

use frame::memory::{self, PAGE_SIZE, Page};
use frame::space::{Access, AddressSpace, USER_END};

const NONE: Access = Access { read: false, write: false, execute: false };
const READ: Access = Access { read: true, ..NONE };
const WRITE: Access = Access { write: true, ..READ };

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
    let mut seed = 1_u64;
    let mut random = |below: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % below
    };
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
