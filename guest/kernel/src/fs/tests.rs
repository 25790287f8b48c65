//! The tree and the contents of files, checked against plain models.

use super::*;
use crate::testing::Random;
use crate::vfs::usage::pinned_bytes;
use crate::vfs::{DirectoryEntry, Follow, Inode, NewInode, Pages};

fn empty_tree() -> Caller {
    let root = tmpfs::directory(&tmpfs::SHARED_MEMORY, 0o755);
    Caller { umask: 0o022, ..Caller::within(root) }
}

fn make(caller: &Caller, path: &str, mode: u32, new: NewInode) -> Rc<Inode> {
    caller.create(&caller.locate(path.as_bytes()).unwrap(), mode, new).unwrap()
}

fn directory(caller: &Caller, path: &str) -> Rc<Inode> {
    make(caller, path, S_IFDIR | 0o777, NewInode::Directory)
}

fn file(caller: &Caller, path: &str) -> Rc<Inode> {
    make(caller, path, S_IFREG | 0o666, NewInode::File(Pages::default()))
}

fn rename(caller: &Caller, from: &str, to: &str) -> Result {
    caller.rename(&caller.locate(from.as_bytes())?, &caller.locate(to.as_bytes())?, 0)
}

#[test]
fn writes_truncations_and_holes_match_a_vector() {
    for seed in 0..20 {
        let (mut random, inode, mut model) =
            (Random::new(seed), tmpfs::unnamed_file(b"test"), Vec::new());
        for _ in 0..60 {
            let (start, length) = (random.below(40_000), 1 + random.below(12_000));
            match random.below(4) {
                0 => {
                    inode.truncate(start as u64).unwrap();
                    model.resize(start, 0);
                }
                1 => {
                    inode.punch_hole(start as u64..(start + length) as u64).unwrap();
                    model.iter_mut().skip(start).take(length).for_each(|byte| *byte = 0);
                }
                _ => {
                    let bytes = random.bytes(length);
                    assert_eq!(inode.write(start as u64, &mut &bytes[..]), Ok(length));
                    model.resize(model.len().max(start + length), 0);
                    model[start..start + length].copy_from_slice(&bytes);
                }
            }
            assert!(inode.content().unwrap().read_vec(0, usize::MAX) == model, "seed {seed}");
        }
    }
    assert_eq!(pinned_bytes(), 0);
}

#[test]
fn removing_entries_while_listing_skips_none() {
    let caller = empty_tree();
    (0..100).for_each(|index| drop(file(&caller, &format!("{index}"))));
    let (mut position, mut removed) = (2, 0);
    loop {
        let (mut batch, from) = (Vec::new(), position);
        let collect = |entry: DirectoryEntry| {
            batch.push(entry.name.to_vec());
            position = entry.next;
            batch.len() < 7
        };
        caller.root.list(from, collect).unwrap();
        if batch.is_empty() {
            break;
        }
        removed += batch
            .iter()
            .filter(|name| caller.remove(&caller.locate(name).unwrap(), false).is_ok())
            .count();
    }
    assert_eq!(removed, 100);
}

#[test]
fn renames_are_refused_as_in_linux() {
    let caller = empty_tree();
    ["a", "a/b", "empty"].into_iter().for_each(|path| drop(directory(&caller, path)));
    let inner = file(&caller, "a/b/f");
    file(&caller, "g");
    assert_eq!(rename(&caller, "a", "a/b/c"), Err(EINVAL));
    assert_eq!(rename(&caller, "a/b", "a"), Err(ENOTEMPTY));
    assert_eq!(rename(&caller, "empty", "a"), Err(ENOTEMPTY));
    assert_eq!(rename(&caller, "g", "empty"), Err(EISDIR));
    assert_eq!(rename(&caller, "empty", "g"), Err(ENOTDIR));
    assert_eq!(rename(&caller, "g", "h/"), Err(ENOTDIR));
    assert_eq!(rename(&caller, "a", "empty"), Ok(()));
    assert_eq!(inner.path_in_file_system(), b"/empty/b/f");
    assert_eq!(caller.root.metadata().links, 3);
}

#[test]
fn links_are_followed_but_not_for_ever_nor_above_the_root() {
    let caller = empty_tree();
    let link = |path, target: &str| {
        make(&caller, path, S_IFLNK | 0o777, NewInode::Symlink(target.as_bytes().into()))
    };
    directory(&caller, "usr");
    let program = file(&caller, "usr/program");
    link("bin", "../../usr");
    link("loop", "loop");
    assert!(Rc::ptr_eq(&caller.resolve(b"/bin//./program", Follow::Yes).unwrap(), &program));
    assert_eq!(caller.resolve(b"/bin/program/", Follow::Yes).err(), Some(ENOTDIR));
    assert_eq!(caller.resolve(b"loop", Follow::Yes).err(), Some(ELOOP));
    assert_eq!(caller.resolve(b"", Follow::Yes).err(), Some(ENOENT));
}
