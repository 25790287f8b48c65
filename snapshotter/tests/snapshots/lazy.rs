//! What the userfaultfd modes add: counts, order, and failure in mid-run.

use std::{fs, thread};

use thawbox_snapshotter::{Draft, Error, Fault, FaultTrace, Lazy, Mode, Policy, Snapshot};

use crate::fixture::{Fixture, LARGE, contents, discard, evict, flip, peek, poke, read_in_kernel};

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
        memory.wait_for_prefetch();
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

pub fn faults_race_the_prefetch(mode: Mode) {
    let order = Vec::from_iter((0..3000).map(|index| index * 1103 % 3000));
    let fixture = Fixture::new(3000, &order);
    let compressed = fixture.folder.path().join("compressed.snap");
    Draft::of(&fixture.memory).working_set(&order).compress(true).finish(&compressed).unwrap();
    for path in [&fixture.path, &compressed] {
        evict(path);
        let snapshot = Snapshot::open(path).unwrap();
        // The first has its pages to itself. The others fill the shared cache as they read it.
        let memories = [(); 3].map(|()| snapshot.restore(mode).unwrap());
        thread::scope(|scope| {
            for (memory, skip) in memories.iter().flat_map(|it| [(it, 0), (it, 1500)]) {
                let (fixture, order) = (&fixture, &order);
                scope.spawn(move || {
                    for &page in order.iter().cycle().skip(skip).take(order.len()) {
                        assert!(read_in_kernel(memory, page).unwrap() == fixture.page(page));
                    }
                });
            }
        });
        assert!(memories.iter().all(|memory| memory.failure().is_none()));
    }
}

pub fn a_prefetch_never_undoes_a_write(mode: Mode) {
    let fixture = Fixture::new(3000, &Vec::from_iter(0..3000));
    let memory = fixture.open().restore(mode).unwrap();
    (0..3000).rev().step_by(9).for_each(|page| poke(&memory, page, 0xEE));
    memory.wait_for_prefetch();
    assert!((0..3000).rev().step_by(9).all(|page| peek(&memory, page) == 0xEE));
}

pub fn a_failed_prefetch_leaves_nobody_waiting(mode: Mode) {
    let fixture = Fixture::new(3000, &Vec::from_iter(0..3000));
    flip(&fixture.path, fixture.offset_of(300));
    evict(&fixture.path);
    let memory = fixture.open().restore(mode).unwrap();
    assert_eq!(read_in_kernel(&memory, 300).unwrap_err().raw_os_error(), Some(libc::EFAULT));
    assert!(read_in_kernel(&memory, 500).unwrap() == fixture.page(500));
    memory.wait_for_prefetch();
    assert!(matches!(memory.failure(), Some(Error::Damaged { .. })));
}

pub fn a_discarded_page_comes_back(mode: Mode) {
    let fixture = Fixture::new(40, &[1]);
    let memory = fixture.open().restore(mode).unwrap();
    poke(&memory, 1, 0xEE);
    memory.wait_for_prefetch();
    discard(&memory, 1);
    assert_eq!(peek(&memory, 1), fixture.page(1)[0]);
}

/// Starts with these pages, then takes the next two on each fault, and panics on page 13.
struct Custom(Vec<u32>);

impl Policy for Custom {
    fn at_start(&mut self, _: &Snapshot) -> Vec<u32> {
        self.0.clone()
    }

    fn on_fault(&mut self, fault: &Fault) -> Vec<u32> {
        assert!(fault.page != 13 && fault.extent.contains(&fault.page));
        vec![fault.page + 2, fault.page + 1, u32::MAX]
    }
}

pub fn a_policy_gets_exactly_its_pages(mode: Mode) {
    let (fixture, trace) = (Fixture::new(40, &[1, 2]), FaultTrace::default());
    let lazy = Lazy::new(Custom(vec![21, 9, 21])).trace(&trace);
    let memory = fixture.open().restore_lazily(lazy).unwrap();
    memory.wait_for_prefetch();
    for page in [9, 21, 20, 22, 23, 24, 25, 2, 39] {
        assert_eq!(peek(&memory, page), fixture.page(page)[0]);
    }
    assert_eq!((memory.mode(), memory.stats().pages_prefetched), (mode, 2));
    assert_eq!(trace.pages(), [20, 23, 2, 39]);
    assert!(trace.faults().is_sorted_by(|a, b| a.time + a.latency / 2 < b.time));

    let outside = fixture.open().restore_lazily(Lazy::new(Custom(vec![40])));
    assert!(matches!(outside, Err(Error::InvalidInput(_))));
}

pub fn a_policy_that_panics_fails_only_its_restore(mode: Mode) {
    let fixture = Fixture::new(40, &[1, 2]);
    let memory = fixture.open().restore_lazily(Lazy::new(Custom(Vec::new()))).unwrap();
    assert!(memory.mode() == mode && read_in_kernel(&memory, 13).is_err());
    assert!(memory.failure().unwrap().to_string().contains("policy"));
    assert!(contents(&fixture.open().restore(mode).unwrap()) == fixture.memory);
}
