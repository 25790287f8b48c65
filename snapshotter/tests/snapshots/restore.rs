//! What every mode promises.

use std::{fs, thread};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use thawbox_snapshotter::{Mode, PAGE_SIZE, Snapshot};

use crate::fixture::{Fixture, LARGE, STATE, contents, pattern, peek, poke, read_in_kernel};

fn seeded(seed: u64, cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(seed);
    TestRunner::new(Config { cases, rng_seed, failure_persistence: None, ..Config::default() })
}

pub fn random_memory_reads_back(mode: Mode) {
    // Runs of zero pages, of full pages, and of pages with a single byte set.
    let layout = vec((0..3, 1..40_usize, 0..PAGE_SIZE), 1..12);
    let inputs = (layout, vec(any::<u32>(), 0..200), vec(any::<(u32, u8)>(), 0..20));
    let outcome = seeded(1, 32).run(&inputs, |(layout, working_set, writes)| {
        let kinds: Vec<_> = layout.iter().flat_map(|&(kind, n, at)| vec![(kind, at); n]).collect();
        let pages = kinds.len() as u32;
        let mut expected = pattern(pages);
        for (page, (kind, at)) in expected.chunks_mut(PAGE_SIZE).zip(kinds) {
            if kind < 2 {
                page.fill(0);
                page[at] = kind as u8;
            }
        }
        let working_set: Vec<_> = working_set.iter().map(|page| page % pages).collect();
        let snapshot = Fixture::of(expected.clone(), &working_set);
        let memory = snapshot.open().restore(mode)?;
        for (page, value) in writes {
            poke(&memory, page % pages, value);
            expected[(page % pages) as usize * PAGE_SIZE] = value;
        }
        prop_assert!(contents(&memory) == expected);
        prop_assert!(memory.as_ptr().addr().is_multiple_of(2 << 20));
        prop_assert!(memory.mode() != Mode::Auto && [Mode::Auto, memory.mode()].contains(&mode));
        prop_assert!(memory.failure().is_none());
        Ok(())
    });
    outcome.unwrap();
}

pub fn restores_are_isolated(mode: Mode) {
    let fixture = Fixture::new(40, &[1, 2, 4]);
    let (snapshot, file) = (fixture.open(), fs::read(&fixture.path).unwrap());
    let (written, beside) = (snapshot.restore(mode).unwrap(), snapshot.restore(mode).unwrap());
    (0..40).for_each(|page| poke(&written, page, 0xEE));

    assert!((0..40).all(|page| peek(&written, page) == 0xEE));
    assert!(contents(&beside) == fixture.memory);
    drop(written);
    assert!(contents(&snapshot.restore(mode).unwrap()) == fixture.memory);
    assert!(fs::read(&fixture.path).unwrap() == file);
}

pub fn concurrent_restores_agree(mode: Mode) {
    let fixture = Fixture::new(300, &Vec::from_iter((0..300).step_by(2)));
    for _ in 0..4 {
        let snapshot = fixture.open();
        thread::scope(|scope| {
            for mark in 0..8 {
                let (snapshot, mut expected) = (&snapshot, fixture.memory.clone());
                scope.spawn(move || {
                    let memory = snapshot.restore(mode).unwrap();
                    for page in (0..300).step_by(7) {
                        poke(&memory, page, mark);
                        expected[page as usize * PAGE_SIZE] = mark;
                    }
                    assert!(contents(&memory) == expected);
                });
            }
        });
    }
}

pub fn memory_outlives_its_snapshot_and_file(mode: Mode) {
    let fixture = Fixture::new(40, &[3]);
    let memory = fixture.open().restore(mode).unwrap();
    Snapshot::create(&fixture.path, &[1; PAGE_SIZE], STATE, &[]).unwrap();
    fixture.folder.close().unwrap();
    assert!(contents(&memory) == fixture.memory);
}

pub fn the_kernel_can_touch_it_first(mode: Mode) {
    let fixture = Fixture::new(40, &[3]);
    let memory = fixture.open().restore(mode).unwrap();
    for page in 0..40 {
        assert!(read_in_kernel(&memory, page).unwrap() == fixture.page(page));
    }
    memory.ensure(0, memory.len()).unwrap();
    assert!(memory.ensure(1, memory.len()).is_err() && memory.ensure(usize::MAX, 2).is_err());
}

pub fn auto_maps_a_flat_copy_and_copies_its_busy_blocks() {
    let busy = Vec::from_iter((300..540).step_by(2));
    let fixture = Fixture::new(LARGE, &[&busy[..], &[LARGE - 1]].concat());
    let memory = fixture.open().restore(Mode::Auto).unwrap();
    assert!(memory.mode() == Mode::Mmap && contents(&memory) == fixture.memory);
    let setting = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let has_huge_pages = setting.is_ok_and(|setting| !setting.contains("[never]"));
    assert_eq!(memory.stats().pages_prefetched, 121);
    assert_eq!(memory.maybe_changed().len(), if has_huge_pages { 512 + 15 } else { 121 });

    let small = Fixture::new(100, &[1, 2]);
    fs::remove_file(small.flat_path()).unwrap();
    assert_eq!(small.open().restore(Mode::Auto).unwrap().mode(), Mode::Eager);
}

pub fn recycled_pages_keep_nothing_of_their_last_use() {
    // Runs of zero pages, which are not stored, anywhere in four blocks that are all hot.
    let holes = vec((0..LARGE as usize, 1..700_usize), 0..6);
    let outcome = seeded(2, 12).run(&holes, |holes| {
        let mut original = pattern(LARGE);
        for (first, count) in holes {
            original[first * PAGE_SIZE..(first + count).min(LARGE as usize) * PAGE_SIZE].fill(0);
        }
        let fixture = Fixture::of(original, &Vec::from_iter(0..LARGE));
        let snapshot = fixture.open();
        for memory in
            [|it: &Snapshot| it.restore(Mode::Auto), |it: &Snapshot| it.restore_beside(|| ())]
        {
            let memory = memory(&snapshot).unwrap();
            prop_assert!(contents(&memory) == fixture.memory);
            (0..LARGE).for_each(|page| poke(&memory, page, 0xEE));
            memory.recycle();
        }
        Ok(())
    });
    outcome.unwrap();
}

pub fn a_flat_copy_outlives_its_folder() {
    let fixture = Fixture::new(40, &[1]);
    let snapshot = fixture.open();
    let before = snapshot.flat().unwrap();
    fs::remove_dir_all(fixture.path.parent().unwrap()).unwrap();
    for flat in [before, snapshot.flat().unwrap()] {
        poke(&flat.restore().unwrap(), 1, 0xEE);
        assert!(contents(&flat.restore().unwrap()) == fixture.memory);
    }
}

pub fn recording_finds_the_touched_pages() {
    let fixture = Fixture::new(LARGE, &[1, 2]);
    let memory = fixture.open().record().unwrap();
    assert!(memory.touched().is_empty());
    assert_eq!(peek(&memory, 700), fixture.page(700)[0]);
    assert_eq!(peek(&memory, 9), 0);
    poke(&memory, 33, 1);
    assert!(read_in_kernel(&memory, LARGE - 1).unwrap() == fixture.page(LARGE - 1));

    let mut touched = memory.touched();
    touched.sort_unstable();
    assert_eq!(touched, [9, 33, 700, LARGE - 1]);
}
