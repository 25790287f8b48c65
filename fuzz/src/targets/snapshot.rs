//! The snapshot reader. Whatever passes `verify` must restore, and to the same memory in every way.
//!
//! The input is the records of `forge::snapshot`, and `R` with a `u8` for the mode to compare.

use std::fs;

use thawbox_snapshotter::{Draft, Error, Mode, PAGE_SIZE, Result, Snapshot};

use crate::forge::snapshot::{compress, files, map};
use crate::records::{named, record, records, words};

/// A larger memory is only opened and verified. This one has three maps.
const MAX_RESTORED: usize = 48 << 20;

/// Reads one input, and says whether it was a sound snapshot.
pub fn run(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let mut paths = Vec::new();
    for file in files(input, &[]) {
        let path = folder.path().join(format!("{}.layer", file.id));
        fs::write(&path, file.bytes).unwrap();
        paths.push(path);
    }
    let mut opened = Vec::from_iter(paths.iter().map(Snapshot::open));
    let Ok(snapshot) = opened.pop().unwrap().map_err(crate::assert_printable) else { return false };
    // A layer's flat copy is what a snapshot that names it as its base is restored from.
    opened.iter().flatten().filter(|it| it.len() <= MAX_RESTORED).for_each(|it| drop(it.flat()));

    let is_sound = snapshot.verify().map_err(crate::assert_printable).is_ok();
    assert!(snapshot.summary().is_ok() || !is_sound);
    if snapshot.len() <= MAX_RESTORED {
        let choice = named(&records(input), b'R').next().map_or(0, |mut it| it.u8().into());
        let eager = sample(&snapshot, Mode::Eager);
        let other = match Mode::ALL.get(choice) {
            Some(&mode) => sample(&snapshot, mode),
            None => rewrite(&snapshot, choice).and_then(|copy| sample(&copy, Mode::Eager)),
        };
        if is_sound && !matches!(other, Err(Error::Unavailable(_))) {
            assert!(eager.unwrap() == other.unwrap(), "two restores differ");
        }
    }
    is_sound
}

/// An equal snapshot, for which the writer reads this one.
fn rewrite(snapshot: &Snapshot, choice: usize) -> Result<Snapshot> {
    let layer = || Draft::new(snapshot.len()).parent(snapshot);
    match choice % 3 {
        0 => Draft::flattened(snapshot).finish_unnamed(),
        1 => layer().working_set(&[0]).finish_unnamed(),
        _ => layer().share_with([snapshot]).finish_unnamed(),
    }
}

/// The first and last word of the pages near the start of each map, and near the memory's end.
#[expect(unsafe_code, reason = "a restored memory is a raw mapping")]
fn sample(snapshot: &Snapshot, mode: Mode) -> Result<Vec<[u64; 2]>> {
    let (memory, pages) = (snapshot.restore(mode)?, snapshot.len() / PAGE_SIZE);
    let edges = (0..pages).step_by(4096).chain([pages]);
    let read = |page: usize| {
        memory.ensure(page * PAGE_SIZE, PAGE_SIZE)?;
        let word = |at: usize| memory.as_ptr().wrapping_add(page * PAGE_SIZE + at).cast::<u64>();
        // SAFETY: `ensure` has found the page to be in the mapping, and readable.
        Ok([0, PAGE_SIZE - 8].map(|at| unsafe { word(at).read_volatile() }))
    };
    edges.flat_map(|edge| edge.saturating_sub(4)..pages.min(edge + 24)).map(read).collect()
}

/// Plain, compressed, layered and many-chunked snapshots, each in every mode.
pub fn seeds() -> Vec<Vec<u8>> {
    let plain = [
        record(b'O', &[&words(&[20, 0])]),
        record(b'F', &[&[0], b"abc"]),
        map(0, &[(1, 0, 3, 0), (8, 1, 1, 0)]),
        record(b'S', &[&words(&[2]), b"state"]),
        record(b'S', &[&words(&[3, 2, 0, 8])]),
    ];
    let compressed = [
        record(b'O', &[&words(&[4100, 1])]),
        record(b'F', &[&[1], b"abcdefghijklmnop"]),
        record(b'C', &[&[1, 0, 1, 0], &compress(&b"a page, ".repeat(PAGE_SIZE / 8))]),
        map(0, &[(2, 14, 3, 0), (4094, 0, 2, 0)]),
        map(1, &[(4096, 2, 4, 0)]),
        record(b'S', &[&words(&[3, 4097, 3])]),
        record(b'1', &[&[0xff; 4]]),
        record(b'2', &[&[0xff; 4]]),
    ];
    let layer = [
        plain.concat(),
        record(b'L', &[]),
        record(b'O', &[&words(&[24, 0])]),
        record(b'F', &[&[0], b"z"]),
        map(0, &[(1, 0, 3, 1), (8, 0, 1, 0)]),
        record(b'B', &[&words(&[20, 8])]),
    ];
    let two_tables = [
        record(b'O', &[&words(&[8, 1])]),
        record(b'F', &[&[1], b"a"]),
        record(b'N', &[&[0, 1]]),
        map(0, &[(0, 0, 1, 0), (5, 4096, 1, 0)]),
        record(b'3', &[&[0, 0], b"THAW"]),
        record(b'4', &[&[60, 0, 0]]),
    ];
    let snapshots = [plain.concat(), compressed.concat(), layer.concat(), two_tables.concat()];
    let in_each_way = |it: Vec<u8>| (0..8).map(move |way| [record(b'R', &[&[way]]), it.clone()]);
    snapshots.into_iter().flat_map(in_each_way).map(|it| it.concat()).collect()
}
