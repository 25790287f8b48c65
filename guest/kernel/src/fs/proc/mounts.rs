//! `mounts`, `mountinfo` and `filesystems`, which are the same for every process.

use crate::prelude::*;
use crate::vfs::{Mount, VFS};

/// The kinds of file system that are in use.
pub fn filesystems() -> Vec<u8> {
    let kinds = BTreeSet::from_iter(VFS.mounts().iter().map(kind));
    kinds.iter().map(|kind| format!("nodev\t{kind}\n")).collect::<String>().into()
}

pub fn mounts() -> Vec<u8> {
    lines(|mount, path| format!("{0} {path} {0} {1} 0 0\n", kind(mount), mode(mount)))
}

pub fn mountinfo() -> Vec<u8> {
    lines(|mount, path| {
        let (id, kind, mode) = (mount.root.superblock.device, kind(mount), mode(mount));
        let parent = mount.mount_point.as_ref().map_or(id, |it| it.superblock.device);
        format!("{id} {parent} 0:{id} / {path} {mode} - {kind} {kind} {mode}\n")
    })
}

fn kind(mount: &Mount) -> &'static str {
    mount.root.superblock.file_system.name()
}

fn mode(mount: &Mount) -> &'static str {
    if mount.root.superblock.file_system.is_read_only() { "ro" } else { "rw" }
}

fn lines(line: impl Fn(&Mount, &str) -> String) -> Vec<u8> {
    let line = |mount: &Mount| line(mount, &escape(&mount.root.path()));
    VFS.mounts().iter().map(line).collect::<String>().into()
}

/// What would end a field is written in octal, and so is what is not text.
fn escape(path: &[u8]) -> String {
    let escaped = |&byte: &u8| match byte {
        b'!'..=b'~' if byte != b'\\' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    path.iter().map(escaped).collect()
}
