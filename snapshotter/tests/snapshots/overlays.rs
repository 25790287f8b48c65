//! Shared restores, which map what a line of layers has changed over the flat copy of its base.

use std::fs::{self, File};
use std::path::PathBuf;

use tempfile::TempDir;
use thawbox_snapshotter::{Draft, Error, PAGE_SIZE, Snapshot, tidy};

use crate::fixture::{Fixture, contents, evict, flip, layer, layered, names_in, noise, poke};

/// A layer of 64 pages, and its path.
fn one_layer(fixture: &Fixture) -> (Snapshot, PathBuf) {
    let path = fixture.folder.path().join("child.snap");
    (layer(&fixture.open(), 10..74).finish(&path).unwrap(), path)
}

pub fn the_fiftieth_layer_costs_what_the_first_does() {
    const STEP: u32 = 128;
    let (fixture, folder) = (Fixture::new(500, &[3]), TempDir::new().unwrap());
    let (mut snapshot, mut memory) = (fixture.open(), fixture.memory.clone());
    memory.resize(7000 * PAGE_SIZE, 0);
    let mut stored = Vec::new();
    for round in 0..50 {
        let fresh = 400 + round * STEP..400 + (round + 1) * STEP;
        let place = |page: u32| page as usize * PAGE_SIZE..(page as usize + 1) * PAGE_SIZE;
        fresh.clone().for_each(|page| memory[place(page)].copy_from_slice(&noise(page)));
        memory[place(3)].fill(round as u8);
        let draft = Draft::new(memory.len()).parent(&snapshot);
        let draft = draft.pages(fresh.chain([3]), |page, data| {
            data.copy_from_slice(&memory[place(page)]);
            Ok(())
        });
        snapshot = draft.finish_unsynced(folder.path().join("it")).unwrap();
        tidy(&folder).unwrap();

        stored.push(snapshot.summary().unwrap().own_pages);
        assert!(snapshot.files().len() <= 10);
        let lent = Snapshot::from_lent(snapshot.lend_shared().unwrap()).unwrap();
        for restored in [&snapshot, &lent].map(|it| it.restore_shared().unwrap()) {
            assert_eq!(restored.maybe_changed(), [3]);
            assert!(round % 7 != 0 || contents(&restored) == memory);
        }
    }
    // Only now and then does a layer take over others.
    assert!(stored.iter().filter(|&&pages| pages > STEP as usize + 1).count() <= 50 / 4);
    assert!(stored.iter().sum::<usize>() <= 3 * 50 * STEP as usize);
    assert!(!names_in(&folder).contains(&"it.flat".into()));
    snapshot.verify().unwrap();
}

pub fn an_equal_page_does_not_cut_a_long_run() {
    let (fixture, folder) = (Fixture::new(10, &[]), TempDir::new().unwrap());
    let (parent, path) = (fixture.open(), folder.path().join("runs.snap"));
    let content = |page: u32| noise(if page % 300 == 10 || page > 1000 { 0 } else { page });
    let draft = Draft::new(1200 * PAGE_SIZE).parent(&parent).pages(10..1200, |page, data| {
        data.copy_from_slice(&content(page));
        Ok(())
    });
    let restored = draft.finish(&path).unwrap().restore_shared().unwrap();
    assert!(
        contents(&restored)[10 * PAGE_SIZE..]
            == *Vec::from_iter((10..1200).map(content)).as_flattened()
    );
    // Short runs are copied. Only the equal pages at the end are such, and they take no room.
    assert_eq!(restored.maybe_changed(), Vec::from_iter(1001..1200));
    assert!((fs::metadata(&path).unwrap().len() as usize) < 1000 * PAGE_SIZE);
}

pub fn writes_stay_in_their_restore() {
    let fixture = Fixture::new(200, &[]);
    let (child, _) = one_layer(&fixture);
    let written = child.restore_shared().unwrap();
    poke(&written, 20, 1);
    assert_eq!(written.maybe_changed(), [20]);
    assert!(contents(&child.restore_shared().unwrap()) == layered(&fixture.memory, 10..74));
}

pub fn a_layer_that_was_written_to_or_comes_from_the_disk_is_checked() {
    let fixture = Fixture::new(200, &[]);
    let (child, path) = one_layer(&fixture);
    let is_refused = || matches!(child.restore_shared(), Err(Error::Damaged { .. }));
    let sealed = fs::metadata(&path).unwrap().modified().unwrap();
    flip(&path, 30 * PAGE_SIZE as u64);
    assert!(is_refused());

    // A fault of the disk leaves the modification time alone.
    let file = File::open(&path).unwrap();
    file.set_modified(sealed).and_then(|()| file.sync_all()).unwrap();
    // It is no better for being in the page cache, where any reader puts it.
    assert!(is_refused() && is_refused());

    flip(&path, 30 * PAGE_SIZE as u64);
    file.set_modified(sealed).unwrap();
    assert!(!is_refused());
    flip(&path, 30 * PAGE_SIZE as u64);
    file.set_modified(sealed).and_then(|()| file.sync_all()).unwrap();
    evict(&path);
    let is_in_memory = rustix::fs::fstatfs(&file).unwrap().f_type == libc::TMPFS_MAGIC;
    assert!(is_in_memory || is_refused() && is_refused());
}

pub fn given_pages_are_asked_for_in_batches() {
    let working_set = Vec::from_iter((0..600).map(|index| index * 7 % 600));
    let (fixture, mut batches) = (Fixture::new(1200, &working_set), 0);
    let parent = fixture.open();
    let draft = Draft::new(parent.len()).parent(&parent).batches(0..1200, |pages, contents| {
        batches += 1;
        contents.copy_from_slice(Vec::from_iter(pages.iter().copied().map(noise)).as_flattened());
        Ok(())
    });
    let child = draft.finish_unnamed().unwrap();
    assert_eq!(batches, 2 * 600_usize.div_ceil(Draft::MAX_BATCH));
    assert!(contents(&child.restore_shared().unwrap()) == layered(&fixture.memory, 0..1200));
}
