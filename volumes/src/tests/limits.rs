//! How much a guest can take.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use abi::volume::{Action, Entry, MAX_OPEN, Mode};
use rustix::io::Errno;

use super::Fixture;

const LIMIT: u64 = 256 << 10;

#[test]
fn files_stop_at_the_limit_and_deleting_gives_room_back() {
    let mut it = Fixture::new(Mode::ReadWrite, LIMIT);
    for _ in 0..2 {
        it.make("file").unwrap();
        assert_eq!(it.write("file", 0, LIMIT as u32 + 1), Ok(LIMIT as u32));
        assert_eq!(it.write("file", LIMIT, 1), Err(Errno::NOSPC));
        assert_eq!(it.write("file", 0, 4096), Ok(4096));
        it.ask("file", Action::Remove { is_folder: false }).unwrap();
    }
}

#[test]
fn holes_count_whoever_has_made_them() {
    let mut it = Fixture::new(Mode::ReadWrite, LIMIT);
    let file = it.make("new").unwrap();
    assert_eq!(it.ask("new", Action::Resize { file, size: 1 << 40 }), Err(Errno::NOSPC));
    assert_eq!(it.write("new", 1 << 40, 1), Err(Errno::NOSPC));
    let allocate = Action::Allocate { file, at: 0, len: 1 << 30, makes_hole: false };
    assert_eq!(it.ask("new", allocate), Err(Errno::NOSPC));

    File::create(it.inside("sparse")).unwrap().set_len(1 << 30).unwrap();
    let written = (0..1000).take_while(|step| it.write("sparse", step << 16, 1).is_ok()).count();
    assert!((1..=LIMIT as usize / 4096).contains(&written), "{written}");
}

#[test]
fn reserved_blocks_do_not_make_holes_free() {
    const LARGE: u64 = 8 << 20;
    let mut it = Fixture::new(Mode::ReadWrite, LARGE);
    let file = it.make("file").unwrap();
    it.ask("file", Action::Resize { file, size: LARGE }).unwrap();
    it.ask("file", Action::Allocate { file, at: LARGE, len: LARGE, makes_hole: false }).unwrap();
    let steps = (0..LARGE).step_by(1 << 16);
    let written = steps.take_while(|&at| it.write("file", at, 1 << 16).is_ok()).count();
    assert!(written <= 17, "{written}");
}

#[test]
fn a_further_name_frees_nothing() {
    let mut it = Fixture::new(Mode::ReadWrite, LIMIT);
    let file = it.make("file").unwrap();
    it.write("file", 0, LIMIT as u32).unwrap();
    it.ask("file", Action::Link { file, to: "other".into() }).unwrap();
    it.rename("file", "other").unwrap();
    it.ask("file", Action::Remove { is_folder: false }).unwrap();
    assert_eq!(it.write("other", LIMIT, 1), Err(Errno::NOSPC));
    it.server.reset();
    assert_eq!(it.write("other", LIMIT, 1), Ok(1));
}

#[test]
fn names_and_descriptors_are_bounded() {
    let mut it = Fixture::new(Mode::ReadWrite, LIMIT);
    assert_eq!((0..2000).take_while(|name| it.make(&name.to_string()).is_ok()).count(), 1024);
    assert_eq!(it.ask("folder", Action::MakeFolder { permissions: 0o755 }), Err(Errno::NOSPC));
    let open = fs::read_dir("/proc/self/fd").unwrap().flat_map(|fd| fs::read_link(fd?.path()));
    assert_eq!(open.filter(|path| path.parent() == Some(&it.inside(""))).count(), MAX_OPEN);
    assert_eq!(it.write("0", 0, 1), Ok(1));
}

#[test]
fn a_listing_comes_in_parts_that_miss_nothing() {
    let mut it = Fixture::writable();
    let mut expected = Vec::from_iter((0..300).map(|number| format!("{number:03}")));
    expected.iter().for_each(|name| it.put(name, ""));
    assert_eq!(it.ask("", Action::List { from: 0, most: 299 }), Err(Errno::TOOBIG));
    it.data.truncate(2000);
    let (mut from, mut has_more) = (0, true);
    while has_more {
        let answer = it.ask("", Action::List { from, most: u32::MAX }).unwrap();
        for (_, entry) in Entry::read_all(&it.data[..answer.len as usize], 0) {
            let index = expected.iter().position(|name| name.as_bytes() == entry.name);
            expected.swap_remove(index.unwrap());
            from = entry.next;
        }
        has_more = answer.has_more;
    }
    assert_eq!(expected, [""; 0]);
}

#[test]
fn folders_that_have_been_emptied_still_count() {
    let mut it = Fixture::new(Mode::ReadWrite, LIMIT);
    let mut fill_and_empty = |folder: usize| {
        it.ask(&folder.to_string(), Action::MakeFolder { permissions: 0o755 })?;
        let names = Vec::from_iter((0..900).map(|name| format!("{folder}/{name:0250}")));
        names.iter().try_for_each(|name| it.make(name).map(drop))?;
        names
            .iter()
            .try_for_each(|name| it.ask(name, Action::Remove { is_folder: false }).map(drop))
    };
    // Only some file systems keep a folder's blocks, and there this is refused midway.
    let _ = (0..8).try_for_each(&mut fill_and_empty);
    let folders = fs::read_dir(it.inside("")).unwrap().map(|it| it.unwrap().metadata().unwrap());
    assert!(folders.map(|it| it.blocks() * 512).sum::<u64>() < LIMIT + (1 << 20) + (64 << 10));
}

#[test]
fn a_file_that_was_made_read_only_is_written_after_its_descriptor_has_gone() {
    let mut it = Fixture::writable();
    it.ask("object", Action::MakeFile { permissions: 0o444 }).unwrap();
    it.server.reset();
    assert_eq!(it.write("object", 0, 3), Ok(3));
    assert_eq!(fs::metadata(it.inside("object")).unwrap().mode() & 0o222, 0);
}
