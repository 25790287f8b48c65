//! Clearing a folder of what no snapshot needs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use tempfile::TempDir;
use thawbox_snapshotter::{Mode, Snapshot, tidy};

use crate::fixture::{Fixture, flip, layer, layer_path, layered, names_in, restored};

pub fn only_what_nothing_needs_is_removed() {
    let (kept, dropped) = (Fixture::new(20, &[]), Fixture::new(30, &[]));
    let path = |name: &str| kept.folder.path().join(name);
    layer(&kept.open(), [1]).finish(path("child.snap")).unwrap();
    for name in ["notes.flat", "my.layer", "empty"] {
        fs::write(path(name), name.strip_suffix("empty").unwrap_or(name)).unwrap();
    }
    fs::create_dir(path(".snapshot-draft-folder")).unwrap();
    let needed = names_in(&kept.folder);

    layer(&dropped.open(), [1]).finish(path("gone.snap")).unwrap().flat().unwrap();
    fs::remove_file(path("gone.snap")).unwrap();
    fs::copy(path("child.snap"), path(".snapshot-draft-Ab12Cd")).unwrap();
    fs::copy(kept.flat_path(), path("child.snap.flat")).unwrap();

    let tidied = tidy(&kept.folder).unwrap();
    assert_eq!((tidied.removed.len(), names_in(&kept.folder)), (5, needed), "{tidied:?}");
    assert!(tidied.bytes > 0);
    assert_eq!(tidy(&kept.folder).unwrap(), Default::default());
    dropped.open().verify().unwrap();
    Snapshot::open(path("child.snap")).unwrap().verify().unwrap();
}

pub fn an_unreadable_snapshot_keeps_every_layer() {
    let (fixture, folder) = (Fixture::new(20, &[]), TempDir::new().unwrap());
    let path = folder.path().join("child.snap");
    layer(&fixture.open(), [1]).finish(&path).unwrap();
    for version_or_checksum in [9, 30] {
        flip(&path, version_or_checksum);
        tidy(&folder).unwrap();
        assert!(layer_path(&folder, &fixture.open()).exists());
        flip(&path, version_or_checksum);
    }
}

pub fn writers_and_readers_are_not_disturbed() {
    let (fixtures, folder) =
        ([20, 30].map(|pages| Fixture::new(pages, &[])), TempDir::new().unwrap());
    let path = folder.path().join("child.snap");
    let write = |fixture: &Fixture| drop(layer(&fixture.open(), [1]).finish(&path).unwrap());
    write(&fixtures[0]);

    let is_done = AtomicBool::new(false);
    let repeat = |work: &dyn Fn()| {
        while !is_done.load(Ordering::Relaxed) {
            work();
        }
    };
    let read = || {
        let memory = restored(&Snapshot::open(&path).unwrap(), Mode::Auto);
        assert!(fixtures.iter().any(|fixture| memory == layered(&fixture.memory, [1])));
    };
    thread::scope(|scope| {
        scope.spawn(|| repeat(&|| drop(tidy(&folder).unwrap())));
        scope.spawn(|| repeat(&read));
        let writer = scope.spawn(|| fixtures.iter().cycle().take(60).for_each(write)).join();
        is_done.store(true, Ordering::Relaxed);
        writer.unwrap();
    });
    read();
}
