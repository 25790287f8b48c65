//! Snapshots that leave pages in their parent's files.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use tempfile::TempDir;
use thawbox_snapshotter::{Draft, Mode, PAGE_SIZE, Snapshot};

use crate::fixture::{
    Fixture, LARGE, STATE, contents, flip, layer, layer_path, layered, names_in, peek, poke,
    restored,
};

/// The whole pages in a snapshot's own file, apart from its header.
fn pages_in(snapshot: &Snapshot) -> usize {
    snapshot.summary().unwrap().own_bytes as usize / PAGE_SIZE - 1
}

pub fn a_layer_stores_only_what_changed() {
    let (fixture, folder) = (Fixture::new(100, &[]), TempDir::new().unwrap());
    let mut memory = layered(&fixture.memory, [4, 50]);
    memory[..PAGE_SIZE].fill(0);
    memory.resize(200 * PAGE_SIZE, 0);
    let parent = fixture.open();
    // Unchanged pages are found through the flat copy, or else through their hashes.
    for name in ["with", "without"] {
        let child = Draft::of(&memory).parent(&parent).finish(folder.path().join(name)).unwrap();
        let summary = child.summary().unwrap();
        assert_eq!((summary.own_pages, summary.shared_pages, summary.zero_pages), (2, 78, 120));
        assert_eq!((summary.layers[1].id, summary.layers[1].pages), (parent.id(), 78));
        assert_eq!(pages_in(&child), 2);
        assert!(restored(&child, Mode::Auto) == memory);
        let _ = fs::remove_file(fixture.flat_path());
    }
    let inode = |path| fs::metadata(path).unwrap().ino();
    assert_eq!(inode(layer_path(&folder, &parent)), inode(fixture.path.clone()));

    let anew = layer(&parent, 0..100).finish_unnamed().unwrap();
    assert_eq!(anew.files().len(), 1, "a parent that holds nothing any more is let go");
}

pub fn a_working_set_is_copied_only_when_given() {
    let fixture = Fixture::new(100, &[90, 7, 51]);
    let (parent, path) = (fixture.open(), fixture.folder.path().join("child.snap"));
    let first_pages =
        |count: usize| fs::read(&path).unwrap()[PAGE_SIZE..][..count * PAGE_SIZE].to_vec();
    let memory = layered(&fixture.memory, [1, 51]);
    let pages =
        |list: [usize; 2]| list.map(|page| &memory[page * PAGE_SIZE..][..PAGE_SIZE]).concat();

    let child = layer(&parent, [1, 51]).finish(&path).unwrap();
    assert_eq!((child.working_set(), pages_in(&child)), (&[90, 7, 51][..], 2));
    assert!(first_pages(2) == pages([51, 1]));

    let child = layer(&parent, [1, 51]).working_set(&[80, 4, 60]).finish(&path).unwrap();
    assert_eq!((child.working_set(), pages_in(&child)), (&[80, 4, 60][..], 4));
    assert!(first_pages(2) == pages([60, 80]));
}

pub fn auto_copies_ahead_only_what_a_run_writes() {
    let fixture = Fixture::new(1024, &[]);
    let (path, busy) = (fixture.folder.path().join("busy.snap"), Vec::from_iter(0..60));
    let draft = || Draft::of(&fixture.memory).working_set(&busy);
    let copied = |snapshot: &Snapshot| snapshot.restore(Mode::Auto).unwrap().maybe_changed();
    assert_eq!(copied(&draft().finish(&path).unwrap()), busy);

    let parent = draft().written(&[700, 3, 4, 3]).finish(&path).unwrap();
    assert_eq!(copied(&parent), [3, 4, 700]);
    assert!(restored(&parent, Mode::Auto) == fixture.memory);
    assert_eq!(copied(&layer(&parent, [9]).finish_unnamed().unwrap()), [3, 4, 9, 700]);
    assert_eq!(copied(&parent.with_working_set(&path, &[8]).unwrap()), [8]);
    assert!(draft().written(&[1024]).finish(&path).is_err());
}

pub fn repacking_keeps_the_memory_and_needs_no_more_files() {
    let fixture = Fixture::new(100, &[1]);
    let repacked = fixture.open().with_working_set(&fixture.path, &[70, 3]).unwrap();
    assert_eq!(repacked.id(), Fixture::new(100, &[70, 3]).open().id());
    assert_eq!(names_in(&fixture.folder), ["test.snap", "test.snap.flat"]);

    let path = fixture.folder.path().join("child.snap");
    let child = layer(&repacked, [8]).state(STATE).finish(&path).unwrap();
    let child = child.with_working_set(&path, &[20]).unwrap();
    assert_eq!((child.state(), child.working_set()), (STATE, &[20][..]));
    assert_eq!((child.files().len(), pages_in(&child)), (2, 2));
    assert!(restored(&child, Mode::Auto) == layered(&fixture.memory, [8]));
}

pub fn a_long_line_of_layers_needs_few_files() {
    let fixture = Fixture::new(200, &[]);
    let mut snapshot = fixture.open();
    let base = snapshot.id();
    for page in 0..100 {
        snapshot = layer(&snapshot, [page]).finish_unnamed().unwrap();
        assert!(snapshot.files().len() <= 12);
        assert!(snapshot.summary().unwrap().layers.iter().any(|layer| layer.id == base));
    }
    snapshot.verify().unwrap();
    assert!(restored(&snapshot, Mode::Eager) == layered(&fixture.memory, 0..100));
}

pub fn auto_maps_the_flat_copy_of_a_base() {
    // Both the block in which the parent ends, and the next, are busy enough to be copied.
    let busy = Vec::from_iter((LARGE..LARGE + 10).chain(LARGE + 600..LARGE + 610));
    let (fixture, folder) = (Fixture::new(LARGE + 100, &[]), TempDir::new().unwrap());
    let mut memory = fixture.memory.clone();
    memory.resize(2 * LARGE as usize * PAGE_SIZE, 0);
    memory = layered(&memory, [3, LARGE + 1, LARGE + 605]);
    memory[..PAGE_SIZE].fill(0);
    let parent = fixture.open();
    let child = Draft::of(&memory).parent(&parent).working_set(&busy).finish_unnamed().unwrap();
    let path = folder.path().join("grandchild.snap");
    layer(&child, [9]).finish(&path).unwrap();
    drop(fixture);

    let (grandchild, names) = (Snapshot::open(&path).unwrap(), names_in(&folder));
    for (snapshot, expected) in [(&child, &memory), (&grandchild, &layered(&memory, [9]))] {
        let restore = snapshot.restore(Mode::Auto).unwrap();
        assert!(restore.mode() == Mode::Mmap && contents(&restore) == *expected);
        snapshot.verify().unwrap();
    }
    assert!(names_in(&folder) == names && !names.contains(&"grandchild.snap.flat".into()));

    // A fault of the disk leaves the modification time alone.
    let flat = layer_path(&folder, &parent).with_added_extension("flat");
    let sealed = fs::metadata(&flat).unwrap().modified().unwrap();
    flip(&flat, 20 * PAGE_SIZE as u64);
    fs::File::open(&flat).unwrap().set_modified(sealed).unwrap();
    grandchild.verify().unwrap();
    assert!(!flat.exists());
}

pub fn a_compressed_snapshot_leaves_no_flat_copy() {
    let fixture = Fixture::new(LARGE, &[]);
    let snapshot = Draft::of(&fixture.memory).compress(true).finish(&fixture.path).unwrap();
    assert!(restored(&snapshot, Mode::Auto) == fixture.memory);
    assert!(contents(&snapshot.flat().unwrap().restore().unwrap()) == fixture.memory);
    assert_eq!(names_in(&fixture.folder), ["test.snap"]);
    assert!(pages_in(&snapshot) < LARGE as usize / 20);

    let child = layer(&snapshot, 0..16).finish_unnamed().unwrap();
    assert!(child.summary().unwrap().is_compressed);
    assert!(restored(&child, Mode::Auto) == layered(&fixture.memory, 0..16));
}

pub fn its_files_are_a_whole_snapshot() {
    let fixture = Fixture::new(40, &[]);
    let child = layer(&fixture.open(), [1]).finish_unnamed().unwrap();
    let snapshot = layer(&child, [2]).finish_unnamed().unwrap();
    fs::remove_dir_all(&fixture.folder).unwrap();

    let (exported, saved) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    for mut file in snapshot.files() {
        let mut copy = fs::File::create(exported.path().join(file.name().unwrap_or("it"))).unwrap();
        assert_eq!(io::copy(&mut file, &mut copy).unwrap(), file.len());
    }
    snapshot.save(saved.path().join("it")).unwrap();
    assert_eq!((names_in(&exported).len(), names_in(&exported)), (3, names_in(&saved)));
    for folder in [exported, saved] {
        let copy = Snapshot::open(folder.path().join("it")).unwrap();
        copy.verify().unwrap();
        assert_eq!(copy.id(), snapshot.id());
        assert!(restored(&copy, Mode::Auto) == layered(&fixture.memory, [1, 2]));
    }
}

pub fn bad_drafts_are_refused() {
    let fixture = Fixture::new(4, &[]);
    let parent = fixture.open();
    let unreadable = |_, _: &mut [u8]| Err(io::Error::other("the guest is gone"));
    for (draft, words) in [
        (Draft::new(PAGE_SIZE).parent(&parent), "shorter than its parent"),
        (Draft::new(2 << 40), "the most is 1 TiB"),
        (layer(&parent, [4]), "page 4 is given, but the memory has only 4 pages"),
        (Draft::new(PAGE_SIZE).pages([0], unreadable), "the guest is gone"),
    ] {
        let message = draft.finish(&fixture.path).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert_eq!((fixture.open().id(), names_in(&fixture.folder).len()), (parent.id(), 2));
}

pub fn a_layer_outlives_its_parents_folder(mode: Mode) {
    let (fixture, folder) = (Fixture::new(40, &[3]), TempDir::new().unwrap());
    let (parent, path) = (fixture.open(), |name| folder.path().join(name));
    layer(&parent, [1]).finish(path("before")).unwrap();
    fs::remove_dir_all(&fixture.folder).unwrap();
    let before = Snapshot::open(path("before")).unwrap().restore(mode).unwrap();

    // With its last name gone, the parent's file can only be copied.
    fs::remove_file(layer_path(&folder, &parent)).unwrap();
    layer(&parent, [1]).finish(path("after")).unwrap();
    let after = Snapshot::open(path("after")).unwrap().restore(mode).unwrap();
    folder.close().unwrap();
    let unnamed = layer(&parent, [1]).finish_unnamed().unwrap().restore(mode).unwrap();
    for memory in [before, after, unnamed] {
        assert!(contents(&memory) == layered(&fixture.memory, [1]));
    }
}

pub fn maybe_changed_finds_every_write(mode: Mode) {
    let fixture = Fixture::new(LARGE, &Vec::from_iter(600..620));
    let parent = fixture.open();
    let memory = parent.restore(mode).unwrap();
    let written = [0, 4, 601, 700, LARGE - 1];
    written.iter().for_each(|&page| poke(&memory, page, 0xEE));
    peek(&memory, 1500);

    let changed = memory.maybe_changed();
    assert!(changed.is_sorted() && written.iter().all(|page| changed.contains(page)));
    if mode == Mode::Mmap {
        assert_eq!(changed, written);
    }
    let now = contents(&memory);
    let child = Draft::new(parent.len()).parent(&parent).pages(changed, |page, data| {
        data.copy_from_slice(&now[page as usize * PAGE_SIZE..][..PAGE_SIZE]);
        Ok(())
    });
    let child = child.finish_unnamed().unwrap();
    assert!(restored(&child, mode) == now);
    assert_eq!(child.summary().unwrap().own_pages, written.len());
}
