//! What the userfaultfd modes add: counts, order, and failure in mid-run.

use std::{fs, thread};

use thawbox_snapshotter::{Error, Mode};

use crate::fixture::{Fixture, LARGE, contents, flip, peek, poke, read_in_kernel};

pub fn each_page_faults_once(mode: Mode) {
    let snapshot = Fixture::new(40, &[1, 2]).open();
    // The second restore finds its pages read already, and still maps them only on demand.
    for _ in 0..2 {
        let memory = snapshot.restore(mode).unwrap();
        for page in [1, 2, 4, 30, 1] {
            peek(&memory, page);
            poke(&memory, page, 1);
        }
        assert_eq!((memory.stats().faults, memory.stats().pages_prefetched), (4, 0));
    }
}

pub fn the_working_set_never_faults(mode: Mode) {
    // Several times what the prefetch buffers hold.
    let working_set = Vec::from_iter((0..3000).rev().filter(|page| page % 7 != 0));
    let fixture = Fixture::new(3000, &working_set);
    let snapshot = fixture.open();
    for _ in 0..2 {
        let memory = snapshot.restore(mode).unwrap();
        for &page in &working_set {
            assert_eq!(peek(&memory, page), fixture.page(page)[0]);
            poke(&memory, page, 1);
        }
        let stats = memory.stats();
        assert_eq!((stats.faults, stats.pages_prefetched), (0, working_set.len() as u64));
        assert_eq!(peek(&memory, 7), fixture.page(7)[0]);
        assert_eq!(memory.stats().faults, 1);
    }
}

pub fn auto_prefetches_without_a_flat_copy(mode: Mode) {
    let fixture = Fixture::new(LARGE, &[1, 2]);
    fs::remove_file(fixture.flat_path()).unwrap();
    assert_eq!(fixture.open().restore(Mode::Auto).unwrap().mode(), mode);
}

pub fn recording_keeps_first_touch_order(mode: Mode) {
    let memory = Fixture::new(40, &[1, 2]).open().record().unwrap();
    for page in [30, 4, 31, 30, 0] {
        peek(&memory, page);
    }
    assert_eq!((memory.mode(), memory.touched()), (mode, vec![30, 4, 31, 0]));
}

pub fn a_failed_read_poisons_the_page(mode: Mode) {
    let fixture = Fixture::new(100, &[1]);
    flip(&fixture.path, fixture.offset_of(90));
    let snapshot = fixture.open();
    let (memory, beside) = (snapshot.restore(mode).unwrap(), snapshot.restore(mode).unwrap());
    assert!(memory.failure().is_none());

    for _ in 0..2 {
        assert_eq!(read_in_kernel(&memory, 90).unwrap_err().raw_os_error(), Some(libc::EFAULT));
    }
    assert!(matches!(memory.failure(), Some(Error::Damaged { .. })));
    assert!(matches!(memory.ensure(0, 1), Err(Error::Damaged { .. })));

    assert_eq!(peek(&beside, 10), fixture.page(10)[0]);
    assert!(beside.failure().is_none());
    assert!(read_in_kernel(&beside, 90).is_err(), "the damaged chunk was not kept");
}

pub fn threads_can_fault_on_the_same_pages(mode: Mode) {
    let fixture = Fixture::new(500, &[1, 250]);
    let memory = fixture.open().restore(mode).unwrap();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert!(contents(&memory) == fixture.memory));
        }
    });
    assert!(memory.failure().is_none());
}
