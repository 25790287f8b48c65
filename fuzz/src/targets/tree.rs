//! Trees and their images. What is written must be read back the same, by host and guest alike, and
//! a damaged image must be refused or give a tree of which that holds.
//!
//! The input is the records of `forge::tree`, and these:
//!
//! | Record | Fields | Meaning |
//! |---|---|---|
//! | `i` | A patch | To the next image that is written |
//! | `w` | | The tree is written, as a layer if it can be, and goes on from what is read back |

use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use kernel::SeenFile;
use thawbox_image::{Device, Kind, Metadata, Tree};

use super::guest_erofs;
use crate::forge::tree::{bytes_of, change, crowd, file_of, sample};
use crate::records::{patch, record, records};

const MAX_ROUNDS: usize = 4;

/// Builds one input, and says whether files could be read from its last image.
pub fn run(input: &[u8]) -> bool {
    let (mut tree, mut layers) = (Tree::new(), Vec::<File>::new());
    for records in records(input).split(|(letter, _)| *letter == b'w').take(MAX_ROUNDS) {
        change(&mut tree, records);
        let (top, offered) = (file_of(&[]), Vec::from_iter(&layers));
        let bases = tree.write_erofs_layer(&top, &offered, u64::MAX, &mut |_, _| {}).unwrap();
        let (mut bytes, expected) = (bytes_of(&top), describe(&tree));
        let bases = bases.iter().map(|base| layers[base.index].try_clone().unwrap());
        layers = [top].into_iter().chain(bases).collect();
        assert_eq!(describe(&read(&layers).unwrap()), expected);
        if layers.len() == 1 {
            compare_with_guest(&bytes, expected);
        }

        patch(records, b'i', &mut bytes);
        layers[0] = file_of(&bytes);
        let Ok(next) = read(&layers).map_err(crate::assert_printable) else { return false };
        tree = next;
    }
    !tree.names("/").is_empty()
}

fn read(layers: &[File]) -> thawbox_image::Result<Tree> {
    Tree::read_erofs_layers(layers.iter().map(|file| file.try_clone().unwrap()).collect())
}

fn compare_with_guest(image: &[u8], expected: Vec<(SeenFile, Option<Device>)>) {
    let mut seen = guest_erofs::read(image).expect("the guest finds the root");
    if expected.len() <= kernel::MAX_FILES {
        seen.sort_by(|a, b| a.path.cmp(&b.path));
        assert_eq!(seen, Vec::from_iter(expected.into_iter().map(|(file, _)| file)));
    }
}

/// Every file, in the order of their paths.
fn describe(tree: &Tree) -> Vec<(SeenFile, Option<Device>)> {
    let mut files = Vec::new();
    for (path, node) in tree.walk("/") {
        let (kind, data, device) = match &node.kind {
            Kind::Fifo => (0o01, Vec::new(), None),
            Kind::CharDevice(device) => (0o02, Vec::new(), Some(*device)),
            Kind::Folder => (0o04, Vec::new(), None),
            Kind::BlockDevice(device) => (0o06, Vec::new(), Some(*device)),
            Kind::File(content) => (0o10, content.read(usize::MAX).unwrap(), None),
            Kind::Symlink(target) => (0o12, target.as_os_str().as_bytes().into(), None),
            other => panic!("{other:?} is new"),
        };
        let Metadata { mode, uid, gid, modified } = node.metadata;
        let mut path = path.into_os_string().into_vec();
        path.pop_if(|last| *last == b'/');
        let modified = (modified.seconds, modified.nanoseconds.into());
        let mode = kind << 12 | u32::from(mode);
        files.push((SeenFile { path, mode, owner: (uid, gid), modified, data }, device));
    }
    files.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
    files
}

/// Every kind of file, a large folder, a layer over a base, and an image that has been changed.
pub fn seeds() -> Vec<Vec<u8>> {
    let (write, long) = (record(b'w', &[]), record(b'l', &[&[255], b"/long\n0123456789abcde/"]));
    let large = record(b'f', &[&[255], b"/large\n", &[7; 33]]);
    let root_mode = record(b'i', &[&1156_u16.to_le_bytes(), &0o40_700_u16.to_le_bytes()]);
    vec![
        sample(),
        [crowd(), long].concat(),
        [&large[..], &write, &sample(), &write, &record(b'r', &[b"/large"])].concat(),
        [sample(), root_mode, write].concat(),
    ]
}
