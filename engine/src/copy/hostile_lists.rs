//! Copy-out against seeded lists of hostile entries, into a folder that the host has mined too.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tempfile::TempDir;

use thawbox_image::Attributes;

use super::receiver::Receiver;
use super::{CopyOut, is_repository};
use crate::{Entry, EntryKind};

const CONTENT: &[u8] = b"guest";

/// What would show any change to a file: its inode, mode, owner, and content or target.
type Facts = (u64, u32, u32, Vec<u8>);

fn survey(path: &Path, found: &mut BTreeMap<PathBuf, Facts>) {
    let status = fs::symlink_metadata(path).unwrap();
    let mut content = Vec::new();
    if status.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| survey(&entry.unwrap().path(), found));
    } else if status.is_symlink() {
        content.extend(fs::read_link(path).unwrap().as_os_str().as_bytes());
    } else {
        assert!(status.is_file(), "{path:?} is special");
        content = fs::read(path).unwrap();
    }
    found.insert(path.into(), (status.ino(), status.mode(), status.uid(), content));
}

fn hostile_path(rng: &mut Rng, outside: &Path) -> Vec<u8> {
    let long = "n".repeat(300);
    let odd = ["..", ".", "", "door", "shared", "kept", ".git", ".GIT", ".git. ", "hooks", &long];
    let name =
        |rng: &mut Rng| if rng.u8(..3) == 0 { rng.choice(odd) } else { rng.choice(["a", "b"]) };
    let path = Vec::from_iter((0..rng.usize(1..4)).filter_map(|_| name(rng))).join("/");
    match rng.u8(..16) {
        0 => outside.join(path.trim_start_matches('/')).as_os_str().as_bytes().into(),
        1 => format!("../../outside/{path}").into(),
        // A second root ends the copy at once.
        _ if path.is_empty() => b"\xff\x1b".into(),
        _ => path.into(),
    }
}

fn hostile_entry(rng: &mut Rng, outside: &Path) -> Entry {
    let (path, target) = (hostile_path(rng, outside), hostile_path(rng, outside));
    let kind = match rng.u8(..12) {
        0..3 => EntryKind::Folder,
        3..6 => EntryKind::Symlink { target },
        6..8 => EntryKind::HardLink { target },
        8 => rng.choice([EntryKind::Fifo, EntryKind::Removed]).unwrap(),
        _ => EntryKind::File { size: CONTENT.len() as u64 },
    };
    Entry { path, kind, mode: rng.u16(..), uid: 7, gid: 7, modified: rng.i64(..) }
}

/// A guest that stops in the middle of a file.
struct Broken;

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("the guest stopped"))
    }
}

#[test]
fn no_list_of_entries_breaks_a_rule() {
    let mut made = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let scratch = TempDir::new().unwrap();
        let base = scratch.path().canonicalize().unwrap();
        let (target, outside) = (base.join("deep/target"), base.join("outside"));
        fs::create_dir_all(target.join(".git/hooks")).and(fs::create_dir(&outside)).unwrap();
        fs::write(outside.join("a"), "host").and(fs::write(target.join("kept"), "host")).unwrap();
        symlink(&outside, target.join("door")).unwrap();
        fs::hard_link(outside.join("a"), target.join("shared")).unwrap();
        let (mut before, mut after) = (BTreeMap::new(), BTreeMap::new());
        survey(&base, &mut before);

        let (overwrite, max_bytes, max_entries) = (rng.bool(), rng.u64(..200), rng.u64(1..120));
        let copy = CopyOut::new("/", &target).overwrite(overwrite).limits(max_bytes, max_entries);
        let mut receiver = Receiver::new(&copy);
        let root =
            Entry { path: vec![], kind: EntryKind::Folder, ..hostile_entry(&mut rng, &base) };
        receiver.take(&root, &Attributes::new(), &mut io::empty()).unwrap();
        // Even a caller that went on after errors would be safe.
        for _ in 0..80 {
            let entry = hostile_entry(&mut rng, &outside);
            let _ = match rng.u8(..10) {
                0 => receiver.take(&entry, &Attributes::new(), &mut CONTENT[..2].chain(Broken)),
                _ => receiver.take(&entry, &Attributes::new(), &mut &*CONTENT),
            };
        }
        survey(&base, &mut after);

        let is_open = |path: &Path| {
            let below = path.strip_prefix(&target);
            below.is_ok_and(|below| !below.iter().any(|name| is_repository(name.as_bytes())))
        };
        for (path, facts) in &before {
            let may_change = overwrite && is_open(path) && facts.1 & libc::S_IFDIR == 0;
            let now = after.get(path);
            assert!(now == Some(facts) || may_change && now.is_some(), "seed {seed}: {path:?}");
        }
        after.retain(|path, facts| before.get(path) != Some(facts));
        let mut files = BTreeMap::new();
        for (path, (inode, mode, uid, content)) in &after {
            let is_draft = path.file_name().unwrap().as_bytes().starts_with(b".thawbox");
            assert!(is_open(path) && !is_draft, "seed {seed}: {path:?}");
            assert_eq!((mode & 0o7000, *uid), (0, before[&base].2), "seed {seed}: {path:?}");
            if !path.is_symlink() && path.is_file() {
                assert_eq!(content, CONTENT, "seed {seed}: {path:?}");
                files.insert(inode, content.len() as u64);
            }
        }
        assert!(files.values().sum::<u64>() <= max_bytes && after.len() as u64 <= max_entries);

        // A link may lead wherever the host's own do.
        if !after.contains_key(&target.join("door")) {
            fs::remove_file(target.join("door")).unwrap();
        }
        for real in after.keys().flat_map(fs::canonicalize) {
            assert!(is_open(&real), "seed {seed}: a link leads to {real:?}");
        }
        made += after.len();
    }
    assert!(made > 600, "only {made} entries were harmless enough to be tried");
}
