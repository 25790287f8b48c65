//! Files that are not what was written give a typed error, and never wrong memory.

use std::fs::{self, File};
use std::time::SystemTime;

use thawbox_snapshotter::{Error, Mode, Result, Snapshot};

use crate::fixture::{Fixture, flip, truncate};

/// Restores, and reads whatever the mode left for later.
fn restore_whole(snapshot: &Snapshot, mode: Mode) -> Result<()> {
    snapshot.restore(mode)?.ensure(0, snapshot.len())
}

pub fn every_truncation_is_named() {
    let fixture = Fixture::new(2, &[1]);
    for len in (0..fs::metadata(&fixture.path).unwrap().len())
        .rev()
        .filter(|len| *len < 300 || len % 128 == 127)
    {
        truncate(&fixture.path, len);
        let result = Snapshot::open(&fixture.path);
        assert!(matches!(result, Err(Error::Truncated { .. })), "{len}: {result:?}");
    }
}

pub fn every_flipped_byte_is_found() {
    let fixture = Fixture::new(2, &[1]);
    for offset in 0..fs::metadata(&fixture.path).unwrap().len() {
        flip(&fixture.path, offset);
        let error = Snapshot::open(&fixture.path).and_then(|s| s.verify()).unwrap_err();
        let expected = match error {
            Error::NotASnapshot { .. } => 0..8,
            Error::Newer { .. } => 8..12,
            Error::Truncated { .. } => 16..24,
            Error::Damaged { .. } => 12..u64::MAX,
            _ => 0..0,
        };
        assert!(expected.contains(&offset), "{offset}: {error}");
        flip(&fixture.path, offset);
    }
    fixture.open().verify().unwrap();
}

pub fn other_files_and_newer_versions_are_named() {
    let fixture = Fixture::new(2, &[]);
    let message = || Snapshot::open(&fixture.path).unwrap_err().to_string();
    let mut file = fs::read(&fixture.path).unwrap();
    file[8] = 2;
    fs::write(&fixture.path, file).unwrap();
    assert!(message().contains("newer release (format version 2); upgrade"), "{}", message());
    fs::write(&fixture.path, "hello").unwrap();
    assert!(message().contains("test.snap is not a snapshot"), "{}", message());
    fs::remove_file(&fixture.path).unwrap();
    assert!(message().contains("test.snap: No such file"), "{}", message());
}

pub fn a_damaged_working_set_is_an_error(mode: Mode) {
    // Long enough that other reads are in flight when a prefetch meets the damage.
    let fixture = Fixture::new(1000, &Vec::from_iter(0..900));
    // Written long ago, so that the flip below changes the time on any file system.
    File::open(&fixture.path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    restore_whole(&fixture.open(), mode).unwrap();

    flip(&fixture.path, fixture.offset_of(7) + 100);
    let snapshot = fixture.open();
    for _ in 0..2 {
        let result = restore_whole(&snapshot, mode);
        assert!(matches!(result, Err(Error::Damaged { .. })), "{result:?}");
    }
}

pub fn truncation_after_opening_is_an_error(mode: Mode) {
    let fixture = Fixture::new(40, &[0, 1, 2]);
    let snapshot = fixture.open();
    truncate(&fixture.path, fixture.offset_of(1) + 10);
    let result = restore_whole(&snapshot, mode);
    assert!(matches!(result, Err(Error::Truncated { .. })), "{result:?}");
}
