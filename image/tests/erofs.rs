//! Images agree with `fsck.erofs`, repeat exactly, and read back.

mod support;

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::process::Command;

use fastrand::Rng;
use support::Unpacked;
use thawbox_image::{Base, Content, Device, Error, Kind, Node, Timestamp, Tree, layer_starts};

fn random_name(rng: &mut Rng) -> OsString {
    let len = if rng.u8(..8) == 0 { rng.usize(200..=255) } else { rng.usize(3..12) };
    // Bytes below `.` matter: they sort before the entries `.` and `..`.
    OsString::from_vec(
        (0..len).map(|_| rng.u8(1..)).map(|b| if b == b'/' { b'!' } else { b }).collect(),
    )
}

fn random_tree(seed: u64) -> Tree {
    let mut rng = Rng::with_seed(seed);
    let mut tree = Tree::new();
    let mut folders = vec![PathBuf::from("/")];
    for _ in 0..rng.usize(..600) {
        let folder = if rng.bool() { 0 } else { rng.usize(..folders.len()) };
        let path = folders[folder].join(random_name(&mut rng));
        let len = rng
            .choice([0, 1, 100, 4031, 4032, 4033, 4064, 4065, 4095, 4096, 4097, 20_000])
            .unwrap();
        let kind = match rng.u8(..10) {
            0 if path.as_os_str().len() < 2000 => Kind::Folder,
            1 => Kind::Symlink("x".repeat(len.clamp(1, 4095)).into()),
            2 => Kind::Fifo,
            _ => Kind::File((0..len).map(|_| rng.u8(..)).collect::<Vec<_>>().into()),
        };
        let mut node = Node::new(kind, 0o700 | rng.u16(..0o100));
        if rng.bool() {
            node.metadata.modified = Timestamp::from_nanoseconds(rng.i64(0..1 << 61));
            node.metadata.uid = rng.choice([0, 1000, 65_535, 65_536]).unwrap();
            node.metadata.gid = rng.choice([0, 1000, 65_535, 65_536]).unwrap();
        }
        for index in 0..rng.choice([0, 0, 0, 0, 0, 1, 3]).unwrap() {
            let name = format!("{}.{index}", rng.choice(["user", "trusted", "security"]).unwrap());
            let len = rng.choice([0, 1, 2, 3, 30, 4000, 9000]).unwrap();
            node.attributes.insert(name.into(), (0..len).map(|_| rng.u8(..)).collect());
        }
        folders.extend(node.is_folder().then(|| path.clone()));
        let linked = node.content().is_some() && rng.u8(..10) == 0;
        tree.insert(&path, node).unwrap();
        if linked {
            tree.hard_link(&path, folders[0].join(random_name(&mut rng))).unwrap();
        }
    }
    tree
}

fn image_of(tree: &Tree) -> (File, Vec<u8>) {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&[0xff; 9000], 0).unwrap();
    let mut reports = Vec::new();
    tree.write_erofs(&file, &mut |done, total| reports.push((done, total))).unwrap();
    let len = file.metadata().unwrap().len();
    assert!(len.is_multiple_of(4096) && reports.is_sorted() && reports.last() == Some(&(len, len)));
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    (file, bytes)
}

#[test]
fn fsck_extracts_what_random_trees_hold() {
    for seed in 0..24 {
        let tree = random_tree(seed);
        let unpacked = Unpacked::new(&tree);
        for (path, node) in tree.walk("/") {
            let extracted = unpacked.root().join(path.strip_prefix("/").unwrap());
            let status = fs::symlink_metadata(&extracted).unwrap();
            let same = match &node.kind {
                Kind::Folder => {
                    fs::read_dir(&extracted).unwrap().count() == tree.names(&path).len()
                }
                Kind::File(content) => {
                    fs::read(&extracted).unwrap() == content.read(usize::MAX).unwrap()
                }
                Kind::Symlink(target) => fs::read_link(&extracted).unwrap() == *target,
                _ => status.file_type().is_fifo(),
            };
            assert!(same, "seed {seed}: {path:?}");
            let Timestamp { seconds, nanoseconds } = node.metadata.modified;
            assert_eq!((status.mtime(), status.mtime_nsec()), (seconds, nanoseconds.into()));
            assert_eq!(
                status.mode() & 0o7777,
                if status.is_symlink() { 0o777 } else { node.metadata.mode.into() }
            );
        }
    }
}

#[test]
fn an_image_read_back_writes_the_same_bytes() {
    for seed in 0..24 {
        let mut tree = random_tree(seed);
        let device = Device { major: 0xabc, minor: 0x12345 };
        tree.insert("/dev/a", Node::new(Kind::CharDevice(device), 0o4666)).unwrap();
        tree.insert("/dev/b", Node::new(Kind::BlockDevice(device), 0o600)).unwrap();
        let (file, bytes) = image_of(&tree);
        let read = Tree::read_erofs(file).unwrap();
        let summary = |tree: &Tree| {
            Vec::from_iter(
                tree.walk("/").map(|(path, node)| (path, node.metadata, node.attributes.clone())),
            )
        };
        assert_eq!(summary(&read), summary(&tree));
        assert!(image_of(&read).1 == bytes, "seed {seed}");
    }
}

#[test]
fn layers_joined_are_the_image_and_hold_nothing_that_was_removed() {
    let contents = |tree: &Tree| {
        let read = |node: &Node| node.content().map(|it| it.read(usize::MAX).unwrap());
        Vec::from_iter(tree.walk("/").map(|(path, node)| (path, node.metadata, read(node))))
    };
    for seed in 0..8 {
        let mut first = random_tree(seed);
        first.insert("/bulk", Node::file(vec![7; 1 << 20])).unwrap();
        first.insert("/secret", Node::file("hidden-words")).unwrap();
        let mut files = vec![image_of(&first).0];
        let copies = |files: &[File]| files.iter().map(|it| it.try_clone().unwrap()).collect();
        for step in 1..4 {
            let mut tree = Tree::read_erofs_layers(copies(&files)).unwrap();
            tree.remove("/secret");
            tree.insert(format!("/new{step}"), Node::file(vec![step; 500_000])).unwrap();
            let top = tempfile::tempfile().unwrap();
            let offered = Vec::from_iter(&files);
            let bases = tree.write_erofs_layer(&top, &offered, u64::MAX, &mut |_, _| {}).unwrap();
            assert_eq!(bases.len(), usize::from(step));

            let joined = tempfile::NamedTempFile::new().unwrap();
            let all =
                Base { index: 0, used: Vec::from_iter(Some(0..top.metadata().unwrap().len())) };
            let kept = bases.iter().map(|base| files[base.index].try_clone().unwrap());
            files = [top].into_iter().chain(kept).collect();
            let starts = layer_starts(files.iter().map(|it| it.metadata().unwrap().len()));
            for ((file, base), start) in files.iter().zip([all].iter().chain(&bases)).zip(starts) {
                joined.as_file().set_len(start + file.metadata().unwrap().len()).unwrap();
                for run in &base.used {
                    let mut bytes = vec![0; (run.end - run.start) as usize];
                    file.read_exact_at(&mut bytes, run.start).unwrap();
                    assert!(!bytes.chunks(4096).any(|page| page.starts_with(b"hidden-words")));
                    joined.as_file().write_all_at(&bytes, start + run.start).unwrap();
                }
            }
            assert!(Command::new("fsck.erofs").arg(joined.path()).status().unwrap().success());
            assert!(contents(&Tree::read_erofs(joined.into_file()).unwrap()) == contents(&tree));
        }
    }
}

#[test]
fn the_order_of_insertion_does_not_matter() {
    let build = |names: [&str; 3]| {
        let mut tree = Tree::new();
        names.iter().for_each(|&name| tree.insert(name, Node::file(name)).unwrap());
        image_of(&tree).1
    };
    assert!(build(["a/x", "b", "a/y"]) == build(["a/y", "a/x", "b"]));
}

#[test]
fn hard_links_share_their_data_and_files_start_on_a_page() {
    let mut tree = Tree::new();
    tree.insert("a", Node::file("data")).unwrap();
    tree.hard_link("a", "folder/b").unwrap();
    let (_, bytes) = image_of(&tree);
    assert_eq!(bytes[4096..], [&b"data"[..], &[0; 4092]].concat());
}

#[test]
fn damage_is_an_error_and_never_a_panic() {
    let (file, bytes) = image_of(&random_tree(1));
    let mut rng = Rng::with_seed(0);
    let mut refused = 0;
    for _ in 0..300 {
        let offset = rng.usize(1024..bytes.len().min(16_384));
        file.write_all_at(&[rng.u8(..)], offset as u64).unwrap();
        refused += usize::from(Tree::read_erofs(file.try_clone().unwrap()).is_err());
        file.write_all_at(&bytes[offset..=offset], offset as u64).unwrap();
    }
    assert!(refused > 0);
    file.set_len(bytes.len() as u64 - 1).unwrap();
    assert!(matches!(Tree::read_erofs(file), Err(Error::Damaged("it is cut short"))));
}

#[test]
fn a_host_file_that_changes_fails_the_build() {
    let host = tempfile::NamedTempFile::new().unwrap();
    fs::write(&host, "before").unwrap();
    let mut tree = Tree::new();
    tree.insert("file", Node::file(Content::host(&host).unwrap())).unwrap();
    fs::write(&host, "after").unwrap();
    let result = tree.write_erofs(&tempfile::tempfile().unwrap(), &mut |_, _| {});
    assert!(matches!(result, Err(Error::Changed { .. })));
}

#[test]
fn paths_resolve_as_under_chroot() {
    let mut tree = Tree::new();
    tree.insert("/bin", Node::symlink("../../usr/bin")).unwrap();
    tree.insert("/bin/ls", Node::file("ls")).unwrap();
    tree.insert("/usr/bin", Node::folder()).unwrap();
    assert_eq!(tree.names("/usr/bin"), ["ls"]);
    assert!(tree.get("/bin/../bin/ls").is_some());

    tree.insert("/loop", Node::symlink("/loop")).unwrap();
    for bad in ["/loop/x", "/bin/ls/x", "/", "nul\0", &"n".repeat(256), &"d/".repeat(2100)] {
        assert!(matches!(tree.insert(bad, Node::file("")), Err(Error::Path { .. })), "{bad}");
    }
    assert!(
        tree.hard_link("/usr", "/again").is_err()
            && tree.insert("/empty", Node::symlink("")).is_err()
    );
    assert!(tree.remove("/bin") && tree.get("/usr/bin/ls").is_some());
    assert!(tree.remove("/usr") && tree.get("/usr/bin/ls").is_none() && !tree.remove("/"));
}

#[test]
fn a_large_file_starts_a_huge_page() {
    let mut tree = Tree::new();
    for (name, byte, len) in [("a", 1, 5000), ("b", 2, 4 << 20), ("c", 3, 1), ("d", 4, 5 << 20)] {
        tree.insert(name, Node::file(vec![byte; len])).unwrap();
    }
    let image = tempfile::NamedTempFile::new().unwrap();
    tree.write_erofs(image.as_file(), &mut |_, _| {}).unwrap();
    let bytes = fs::read(&image).unwrap();
    let start = |byte| bytes.chunks(4096).skip(1).position(|page| page[0] == byte).unwrap() + 1;
    assert_eq!([1, 2, 3, 4].map(start), [1, 512, 1536, 2048]);
}
