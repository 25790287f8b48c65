//! Files that are not what was written give a typed error, and never wrong memory.

use std::fs::{self, File};
use std::time::SystemTime;

use thawbox_snapshotter::{Draft, Error, Mode, PAGE_SIZE, Result, Snapshot};

use crate::fixture::{Fixture, flip, layer, layer_path, peek, truncate};

/// Restores, and reads whatever the mode left for later.
pub fn restore_whole(snapshot: &Snapshot, mode: Mode) -> Result<()> {
    snapshot.restore(mode)?.ensure(0, snapshot.len())
}

fn fill_with_number(page: u32, data: &mut [u8]) -> std::io::Result<()> {
    data.fill(page as u8);
    Ok(())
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

pub fn every_flipped_byte_of_a_compressed_layer_is_found() {
    let fixture = Fixture::new(2, &[]);
    let (parent, path) = (fixture.open(), fixture.folder.path().join("child.snap"));
    let child = Draft::new(3 * PAGE_SIZE).parent(&parent).compress(true).state(b"child");
    let child = child.pages([2], fill_with_number).finish(&path).unwrap();
    for file in [path.clone(), layer_path(&fixture.folder, &parent)] {
        // The padding and the parent's pages are covered above.
        let len = fs::metadata(&file).unwrap().len();
        for offset in (0..len).filter(|&at| at < 64 || at % 61 == 0 || at + 512 > len) {
            flip(&file, offset);
            // Whether it is opened after the damage, or was open before.
            for outcome in [Snapshot::open(&path).and_then(|it| it.verify()), child.verify()] {
                let message = outcome.unwrap_err().to_string();
                assert!(message.contains(file.to_str().unwrap()), "{offset}: {message}");
            }
            flip(&file, offset);
        }
    }
    child.verify().unwrap();
}

pub fn a_missing_or_wrong_layer_is_named() {
    let (fixture, other) = (Fixture::new(20, &[]), Fixture::new(21, &[]));
    let (parent, path) = (fixture.open(), other.folder.path().join("child.snap"));
    layer(&parent, [1]).finish(&path).unwrap();
    let link = layer_path(&other.folder, &parent);
    let complains = |words: &str| {
        let message = Snapshot::open(&path).unwrap_err().to_string();
        assert!(message.contains(words) && message.contains(link.to_str().unwrap()), "{message}");
    };

    fs::remove_file(&link).unwrap();
    complains("which is missing");
    fs::copy(&other.path, &link).unwrap();
    complains("it is not the layer that");
    fs::copy(&fixture.path, &link).unwrap();
    Snapshot::open(&path).unwrap().verify().unwrap();
    truncate(&link, 5000);
    complains("is truncated");
}

pub fn damage_to_a_parent_is_an_error(mode: Mode) {
    let fixture = Fixture::new(40, &[7]);
    let path = fixture.folder.path().join("child.snap");
    // Written long ago, so that the flip below changes the time on any file system.
    File::open(&fixture.path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fixture.open().flat().unwrap();
    restore_whole(&layer(&fixture.open(), [1]).finish(&path).unwrap(), Mode::Auto).unwrap();

    flip(&fixture.path, fixture.offset_of(30) + 100);
    let result = restore_whole(&Snapshot::open(&path).unwrap(), mode);
    assert!(matches!(result, Err(Error::Damaged { .. })), "{result:?}");
}

/// This is why a large snapshot restores as quickly as a small one.
pub fn untouched_memory_is_never_looked_up(mode: Mode) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("far.snap");
    let draft = Draft::new(1 << 30).working_set(&[1]);
    draft.pages([1, 200_000], fill_with_number).finish(&path).unwrap();

    // The last map ends where the manifest begins.
    let (file, written) = (fs::read(&path).unwrap(), fs::metadata(&path).unwrap().modified());
    let manifest_len = u32::from_le_bytes(file[12..16].try_into().unwrap());
    flip(&path, file.len() as u64 - u64::from(manifest_len) - 1);
    File::open(&path).unwrap().set_modified(written.unwrap()).unwrap();

    let snapshot = Snapshot::open(&path).unwrap();
    assert_eq!(peek(&snapshot.restore(mode).unwrap(), 1), 1);
    assert!(snapshot.verify().unwrap_err().to_string().contains("the map at byte"));
}
