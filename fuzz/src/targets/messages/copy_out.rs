//! A copy to the host, which must change nothing beside its target and make nothing dangerous.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use thawbox::copy::CopyOut;
use thawbox::{Result, Session, Transfer};

const MAX_BYTES: u64 = 100_000;
const MAX_ENTRIES: u64 = 20;

pub fn run(sandbox: &mut Session, choices: u8) -> Result<()> {
    let [overwrites, target_exists, changes_only] = [0, 1, 2].map(|bit| choices >> bit & 1 != 0);
    let folder = tempfile::tempdir().unwrap();
    let [target, beside] = ["target", "beside"].map(|name| folder.path().join(name));
    fs::create_dir(&beside).and_then(|()| fs::write(beside.join("file"), "mine")).unwrap();
    if target_exists {
        fs::create_dir(&target).and_then(|()| fs::write(target.join("file"), "mine")).unwrap();
        symlink("../beside", target.join("exit")).unwrap();
    }
    let status = |path: &Path| {
        let it = fs::symlink_metadata(path).unwrap();
        (it.ino(), it.mode(), it.nlink(), it.size(), it.mtime(), it.mtime_nsec())
    };
    let outside = || [status(&beside), status(&beside.join("file"))];
    let before = outside();

    let copy = CopyOut::new("folder", &target).overwrite(overwrites).limits(MAX_BYTES, MAX_ENTRIES);
    let options =
        if changes_only { Transfer::default().changes_only() } else { Transfer::default() };
    let copied = copy.apply(sandbox, options);

    assert_eq!(outside(), before);
    assert!(fs::read_dir(&folder).unwrap().count() <= 2);
    if target_exists && !overwrites {
        assert_eq!(fs::read(target.join("file")).unwrap(), b"mine");
    }
    check_below(&target);
    copied?.skipped.iter().for_each(|skipped| crate::assert_printable(&skipped.path));
    Ok(())
}

fn check_below(path: &Path) {
    let Ok(status) = fs::symlink_metadata(path) else { return };
    assert!(status.is_file() || status.is_dir() || status.is_symlink(), "{path:?} is special");
    assert!(status.mode() & 0o6000 == 0 && status.size() <= MAX_BYTES, "{path:?}: {status:?}");
    assert!(!path.ends_with(".git"), "{path:?} could hold hooks");
    if status.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| check_below(&entry.unwrap().path()));
    }
}
