//! Equal pages, within a snapshot and between unrelated ones.

use thawbox_snapshotter::{Draft, Mode, PAGE_SIZE, Snapshot};

use crate::fixture::{Fixture, flip, layer_path, noise, restored};

fn memory(seeds: impl IntoIterator<Item = u32>) -> Vec<u8> {
    Vec::from_iter(seeds.into_iter().map(noise)).concat()
}

/// Writes `memory`, checks it, and returns how many pages lie in each file.
fn share(memory: &[u8], working_set: &[u32], donors: &[Snapshot]) -> Vec<usize> {
    let draft = Draft::of(memory).working_set(working_set).share_with(donors);
    let snapshot = draft.finish_unnamed().unwrap();
    assert!(restored(&snapshot, Mode::Eager) == memory);
    snapshot.summary().unwrap().layers.iter().map(|layer| layer.pages).collect()
}

pub fn equal_pages_are_stored_once() {
    let fixture = Fixture::of(memory((0..100).map(|page| page % 3)), &[50]);
    let summary = fixture.open().summary().unwrap();
    assert_eq!((summary.own_pages, summary.own_bytes as usize / PAGE_SIZE), (100, 1 + 3));
}

pub fn donors_give_pages_from_any_address() {
    let donors = [0..20, 0..50, 40..80].map(|seeds| Fixture::of(memory(seeds), &[]).open());
    let memory = memory((0..100).rev());
    // The first has nothing to add to the second.
    assert_eq!(share(&memory, &[], &donors), [20, 50, 30]);
    assert_eq!(share(&memory, &[99, 98], &donors), [22, 48, 30], "the working set is its own");
}

pub fn a_donor_that_saves_little_is_not_kept_alive() {
    let [small, large] = [0..32, 0..320].map(|seeds| [Fixture::of(memory(seeds), &[]).open()]);
    assert_eq!(share(&memory(0..15), &[], &small), [15]);
    assert_eq!(share(&memory(0..16), &[], &small), [0, 16]);
    assert_eq!(share(&memory(0..39), &[], &large), [39]);
    assert_eq!(share(&memory(0..40), &[], &large), [0, 40]);
}

pub fn a_donor_is_linked_and_never_copied() {
    let (fixture, folder) = (Fixture::of(memory(0..64), &[]), tempfile::tempdir().unwrap());
    let (donor, path) = (fixture.open(), folder.path().join("it.snap"));
    let write = || Draft::of(&fixture.memory).share_with([&donor]).finish(&path).unwrap();
    assert_eq!(write().summary().unwrap().shared_pages, 64);
    std::fs::remove_file(&fixture.path).unwrap();
    assert!(restored(&Snapshot::open(&path).unwrap(), Mode::Eager) == fixture.memory);

    std::fs::remove_file(layer_path(&folder, &donor)).unwrap();
    assert_eq!(write().summary().unwrap().shared_pages, 0);
}

pub fn a_damaged_donor_does_no_harm() {
    let donor = Fixture::of(memory(0..64), &[]);
    flip(&donor.path, donor.offset_of(20));
    let snapshot = Draft::of(&donor.memory).share_with(&[donor.open()]).finish_unnamed().unwrap();
    snapshot.verify().unwrap();
    assert!(restored(&snapshot, Mode::Eager) == donor.memory);
}
