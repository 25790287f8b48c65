//! What is on disk: the format, and the flat copy beside it.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use thawbox_snapshotter::{Error, Mode, PAGE_SIZE, Snapshot};

use crate::fixture::{Fixture, STATE, contents, evict, flip, peek, truncate};

pub fn zero_pages_take_no_room() {
    let mut memory = vec![0; 64 << 20];
    memory[(40 << 20) - 1] = 1;
    let fixture = Fixture::of(memory, &[0, 1, 2]);
    assert_eq!(fs::metadata(&fixture.path).unwrap().len() / PAGE_SIZE as u64, 2);
    fixture.open().restore(Mode::Mmap).unwrap();
    assert!(fs::metadata(fixture.flat_path()).unwrap().blocks() * 512 < 8 << 20);
}

pub fn the_working_set_is_packed_first() {
    let fixture = Fixture::new(100, &[90, 4, 7, 90, 51]);
    assert_eq!(fixture.open().working_set(), [90, 4, 7, 51]);
    assert_eq!([7, 51, 90, 0].map(|page| fixture.offset_of(page) / PAGE_SIZE as u64), [1, 2, 3, 4]);
}

pub fn bad_arguments_leave_the_old_snapshot() {
    let fixture = Fixture::new(3, &[]);
    let page = [1; PAGE_SIZE];
    for (memory, working_set) in [(&page[..0], &[][..]), (&page[..100], &[]), (&page[..], &[1])] {
        let result = Snapshot::create(&fixture.path, memory, b"", working_set);
        assert!(matches!(result, Err(Error::InvalidInput(_))), "{result:?}");
    }
    // This one fails at the last step, with a whole draft to clear away.
    let folder = fixture.folder.path().join("folder");
    fs::create_dir(&folder).unwrap();
    assert!(matches!(Snapshot::create(&folder, &page, b"", &[]), Err(Error::File { .. })));

    assert!(contents(&fixture.open().restore(Mode::Eager).unwrap()) == fixture.memory);
    assert_eq!(fs::read_dir(&fixture.folder).unwrap().count(), 3);
}

pub fn a_cold_mapping_leaves_the_flat_copy_in_as_many_huge_pages() {
    let working_set = [100, 700, 1100, 1900];
    let fixture = Fixture::new(2048, &working_set);
    let huge_pages = || {
        let memory = fixture.open().restore(Mode::Mmap).unwrap();
        working_set.iter().for_each(|&page| _ = peek(&memory, page));
        let all = fs::read_to_string("/proc/self/smaps").unwrap();
        let own = all.split_once(&format!("{:x}-", memory.as_ptr().addr())).unwrap().1;
        own.lines().find(|line| line.starts_with("FilePmdMapped")).map(str::to_owned)
    };
    let as_made = huge_pages();
    evict(&fixture.flat_path());
    huge_pages();
    assert_eq!(huge_pages(), as_made);
}

pub fn the_flat_copy_is_remade_when_wrong() {
    let fixture = Fixture::new(20, &[]);
    let flat = fixture.flat_path();
    let mapped = || contents(&fixture.open().restore(Mode::Mmap).unwrap());
    let inode = || fs::metadata(&flat).unwrap().ino();

    assert!(mapped() == fixture.memory);
    let first = inode();
    assert!(mapped() == fixture.memory);
    assert_eq!(inode(), first, "an intact copy is kept");

    truncate(&flat, PAGE_SIZE as u64);
    assert!(mapped() == fixture.memory);
    flip(&flat, 5000);
    assert!(mapped() == fixture.memory);
    fs::remove_file(&flat).unwrap();
    assert!(mapped() == fixture.memory);

    let other = vec![9; fixture.memory.len()];
    Snapshot::create(&fixture.path, &other, STATE, &[]).unwrap();
    assert!(mapped() == other, "the copy of an older snapshot of the same size is not used");
}

pub fn verify_removes_a_flat_copy_that_rotted() {
    let fixture = Fixture::new(20, &[]);
    let (snapshot, flat) = (fixture.open(), fixture.flat_path());
    for stored_or_zero_page in [3, 4] {
        snapshot.restore(Mode::Mmap).unwrap();
        assert_eq!(snapshot.verify().unwrap(), []);
        // A fault of the disk leaves the modification time alone.
        let sealed = fs::metadata(&flat).unwrap().modified().unwrap();
        flip(&flat, stored_or_zero_page * PAGE_SIZE as u64);
        File::open(&flat).unwrap().set_modified(sealed).unwrap();
        let [damaged] = &snapshot.verify().unwrap()[..] else { panic!("it found not one copy") };
        assert_eq!((&damaged.path, damaged.pages), (&flat, 1));
        assert!(!flat.exists());
    }
}
