//! File trees, and their images.
//!
//! | Record | Fields | Meaning |
//! |---|---|---|
//! | `d` | path | A folder |
//! | `f` | `u8` copies, path, content | A file |
//! | `l` | `u8` copies, path, target | A symbolic link |
//! | `s` | `u8` kind, `u32` major, `u32` minor, path | A pipe or a device |
//! | `n` | `u8` count, path | So many files whose paths start like this |
//! | `h` | path, existing path | A hard link |
//! | `r` | path | A removal |
//! | `m` | `u16` mode, `u32` user, `u32` group, `u64` seconds, `u32` nanoseconds, path | New metadata |
//!
//! A path ends with a line feed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;

use thawbox_image::{Device, Kind, Metadata, Node, Result, Timestamp, Tree};

use crate::records::{Fields, record, words};

/// Repeated bytes stop growing here: past a block, and past the longest target of a link.
const MAX_BYTES: usize = 9000;

/// Makes the changes that the tree accepts.
pub fn change(tree: &mut Tree, records: &[(u8, Fields)]) {
    for &(letter, fields) in records {
        apply(tree, letter, fields).unwrap_or_else(crate::assert_printable);
    }
}

fn apply(tree: &mut Tree, letter: u8, mut fields: Fields) -> Result<()> {
    match letter {
        b'd' => tree.insert(path(&mut fields), Node::folder()),
        b'f' | b'l' => {
            let (copies, path) = (usize::from(fields.u8()), path(&mut fields));
            let data = fields.rest().repeat(copies.min(MAX_BYTES / fields.rest().len().max(1)));
            let is_file = letter == b'f';
            let node =
                if is_file { Node::file(data) } else { Node::symlink(OsStr::from_bytes(&data)) };
            tree.insert(path, node)
        }
        b's' => {
            let (kind, device) = (fields.u8(), Device { major: fields.u32(), minor: fields.u32() });
            let kinds = [Kind::Fifo, Kind::CharDevice(device), Kind::BlockDevice(device)];
            tree.insert(path(&mut fields), Node::new(kinds[usize::from(kind) % 3].clone(), 0o600))
        }
        b'n' => {
            let (count, start) = (fields.u8(), path(&mut fields));
            let name = |number: u8| [start, number.to_string().as_ref()].join(OsStr::new(""));
            (0..count).try_for_each(|number| tree.insert(name(number), Node::file("")))
        }
        b'h' => {
            let (new, existing) = (path(&mut fields), path(&mut fields));
            tree.hard_link(existing, new)
        }
        b'r' => {
            tree.remove(path(&mut fields));
            Ok(())
        }
        b'm' => {
            let (mode, uid, gid) = (fields.u16(), fields.u32(), fields.u32());
            let modified = Timestamp { seconds: fields.u64() as i64, nanoseconds: fields.u32() };
            let (metadata, path) = (Metadata { mode, uid, gid, modified }, path(&mut fields));
            let old = tree.get(path).cloned();
            old.map_or(Ok(()), |old| tree.insert(path, Node { metadata, ..old }))
        }
        _ => Ok(()),
    }
}

fn path<'a>(fields: &mut Fields<'a>) -> &'a OsStr {
    OsStr::from_bytes(fields.line())
}

/// Records for a seed: a tree with every kind of file, and both sizes of inode.
pub fn sample() -> Vec<u8> {
    [
        record(b'd', &[b"/usr/lib"]),
        record(b'f', &[&[2], b"/usr/lib/file\ntext"]),
        record(b'm', &[&[0xed, 0x09], &words(&[70_000, 5, 1 << 30, 0, 999]), b"/usr/lib/file"]),
        record(b'l', &[&[1], b"/lib\nusr/../usr/lib"]),
        record(b'l', &[&[1], b"/loop\n/loop"]),
        record(b'h', &[b"/second\n/lib/file"]),
        record(b's', &[&[0], &words(&[0, 0]), b"/run/pipe"]),
        record(b's', &[&[1], &words(&[300, 70_000]), b"/dev/terminal"]),
        record(b's', &[&[2], &words(&[8, 1]), b"/dev/disk"]),
        record(b'r', &[b"/lib/missing"]),
    ]
    .concat()
}

/// Records for a seed: a folder of two blocks.
pub fn crowd() -> Vec<u8> {
    record(b'n', &[&[20], b"/many/", &[b'x'; 200]])
}

pub fn image(tree: &Tree) -> Vec<u8> {
    let file = file_of(&[]);
    tree.write_erofs(&file, &mut |_, _| {}).expect("any small tree can be written");
    bytes_of(&file)
}

pub fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().expect("there is a temporary folder");
    file.write_all(bytes).expect("it has room");
    file
}

pub fn bytes_of(mut file: &File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("the file is ours");
    bytes
}
