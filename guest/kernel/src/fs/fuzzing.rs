//! Reads the whole image as programs would, for the targets in `fuzz/`.

use crate::prelude::*;
use crate::vfs::{Caller, Follow, Inode};

/// The most files that are read. A damaged image can hold a directory inside itself.
pub const MAX_FILES: usize = 512;

/// A file of the image, as a program sees it.
#[derive(Debug, PartialEq, Eq)]
pub struct SeenFile {
    /// Its absolute path, which is empty for the root.
    pub path: Vec<u8>,
    /// Its kind and permissions.
    pub mode: u32,
    /// Its user and group.
    pub owner: (u32, u32),
    /// The time of the last change to it, in seconds and nanoseconds.
    pub modified: (i64, i64),
    /// The content of a regular file, or the target of a link.
    pub data: Vec<u8>,
}

/// The image's first files, breadth first, if it has a root. Nothing of the image is kept.
pub fn read_image() -> Option<Vec<SeenFile>> {
    let superblock = super::root_file_system();
    let root = superblock.file_system.root(&superblock).ok()?;
    let mut pending = VecDeque::from([(Vec::new(), root.clone())]);
    let caller = Caller::within(root);
    let mut files = Vec::new();
    while let Some((path, inode)) = pending.pop_front() {
        let child = |name: Vec<u8>| Some(([&*path, &name].join(&b'/'), inode.child(&name).ok()?));
        let room = MAX_FILES - 1 - files.len() - pending.len();
        pending.extend(list(&inode).into_iter().filter_map(child).take(room));
        if inode.kind() == S_IFLNK {
            drop(caller.resolve(&path, Follow::Yes));
        }
        files.push(describe(path, &inode));
    }
    forget(caller.root.inode);
    Some(files)
}

/// Lists a directory a few names at a time, as `getdents` does. That must give what one call gives.
fn list(inode: &Inode) -> Vec<Vec<u8>> {
    let (mut names, mut position) = (Vec::new(), 2);
    loop {
        let (from, before) = (position, names.len());
        let listed = inode.list(from, |entry| {
            assert!(entry.next > position, "a listing must move on");
            position = entry.next;
            names.push(entry.name.to_vec());
            names.len() % 40 != 0
        });
        if listed.is_err() || names.len() == before {
            assert_eq!(names, inode.names().unwrap_or_default());
            return names;
        }
    }
}

fn describe(path: Vec<u8>, inode: &Inode) -> SeenFile {
    let data = match inode.content() {
        Some(content) => {
            let mut mapped = vec![0; content.allocated() as usize];
            content.visit_pages(0..u64::MAX, &mut |index, page| {
                page.read(0, &mut mapped[index as usize * PAGE_SIZE..][..PAGE_SIZE]);
            });
            let read = content.read_vec(0, usize::MAX);
            assert!(mapped[..content.size() as usize] == read, "a mapping must agree with a read");
            read
        }
        None => inode.link_target().unwrap_or_default(),
    };
    let metadata = inode.metadata();
    SeenFile {
        path,
        mode: metadata.mode,
        owner: (metadata.uid, metadata.gid),
        modified: (metadata.modified.seconds, metadata.modified.fraction),
        data,
    }
}

/// Frees a tree, in which each directory and its entries hold each other.
pub(crate) fn forget(root: Rc<Inode>) {
    let mut pending = vec![root];
    while let Some(inode) = pending.pop() {
        inode.set_label(b"");
        inode.superblock.file_system.evict(&inode);
        let changes = inode.directory().ok().and_then(|directory| directory.changes());
        pending.extend(changes.into_iter().flatten().filter_map(|change| change.inode));
    }
}
