//! Released files must stay readable, so these never change. A new version adds others.

use std::fs;

use tempfile::TempDir;
use thawbox_snapshotter::{Draft, Mode, PAGE_SIZE, Snapshot};

use crate::fixture::{Fixture, STATE, layer_path, pattern, restored};

const PLAIN: &[u8] = include_bytes!("../golden/v1.snap");
/// Both are layers over the plain one. The first names it as its base.
const LAYER: &[u8] = include_bytes!("../golden/v1-layer.snap");
const COMPRESSED_LAYER: &[u8] = include_bytes!("../golden/v1-compressed-layer.snap");
const WORKING_SET: &[u32] = &[5, 4, 1];

/// The plain one's memory with a page zeroed, a page changed, and two equal pages added.
fn layered() -> Vec<u8> {
    let mut memory = pattern(6);
    memory[..PAGE_SIZE].fill(0);
    memory[PAGE_SIZE..2 * PAGE_SIZE].fill(1);
    memory.resize(8 * PAGE_SIZE, 2);
    memory
}

/// A compressor may improve, so the compressed file need only be read.
pub fn version_1_still_writes_them() {
    let fixture = Fixture::new(6, WORKING_SET);
    assert!(fs::read(&fixture.path).unwrap() == PLAIN);
    let path = fixture.folder.path().join("layer.snap");
    Draft::of(&layered()).parent(&fixture.open()).state(b"layer").finish(&path).unwrap();
    assert!(fs::read(&path).unwrap() == LAYER);
}

pub fn they_restore(mode: Mode) {
    let folder = TempDir::new().unwrap();
    let check = |name: &str, file: &[u8], state: &[u8], memory: &[u8]| {
        let path = folder.path().join(name);
        fs::write(&path, file).unwrap();
        let snapshot = Snapshot::open(&path).unwrap();
        snapshot.verify().unwrap();
        assert_eq!((snapshot.state(), snapshot.working_set()), (state, WORKING_SET));
        assert!(restored(&snapshot, mode) == memory);
        snapshot
    };
    let plain = check("plain", PLAIN, STATE, &pattern(6));
    fs::write(layer_path(&folder, &plain), PLAIN).unwrap();
    check("layer", LAYER, b"layer", &layered());
    assert!(
        check("small", COMPRESSED_LAYER, b"layer", &layered()).summary().unwrap().is_compressed
    );
}
