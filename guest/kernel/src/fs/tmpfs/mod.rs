//! tmpfs: files that last as long as the guest, alone or laid over a read-only [lower layer](Lower).
//!
//! A name of the lower layer gets an inode when it is first looked up. From then on the inode is the
//! truth, and the layer only supplies what has not changed: the entries of a directory, the pages of
//! a file. So nothing is ever copied up whole. A new file is the same thing over [`Nothing`].

mod directory;
mod file;
mod lower;

pub use lower::{Lower, Node};

use self::directory::TmpfsDirectory;
use self::file::TmpfsFile;
use self::lower::Nothing;
use super::special;
use crate::prelude::*;
use crate::vfs::{
    Capacity, FileSystem, Inode, InodeOps, Location, Metadata, Pages, Superblock, Symlink, usage,
};

frame::global! {
    /// `/dev/shm`, which also holds memfds and shared anonymous memory.
    pub static SHARED_MEMORY: Rc<Superblock> =
        Superblock::new(Tmpfs::in_ram(|superblock| Ok(directory(superblock, 0o1777))));
}

type MakeRoot = fn(&Rc<Superblock>) -> Result<Rc<Inode>>;

pub struct Tmpfs {
    make_root: MakeRoot,
    /// The lower layer's files that have several names, by number, so that each has one inode.
    linked: RefCell<BTreeMap<u64, Rc<Inode>>>,
    is_in_ram: bool,
}

impl Tmpfs {
    /// One whose root is an empty [`directory`], or an [`overlay`]. Its files may go to the disk.
    pub fn new(make_root: MakeRoot) -> Self {
        Self { make_root, linked: RefCell::default(), is_in_ram: false }
    }

    /// The same, but its files are memory, and count against that limit.
    pub fn in_ram(make_root: MakeRoot) -> Self {
        Self { is_in_ram: true, ..Self::new(make_root) }
    }
}

impl FileSystem for Tmpfs {
    // Told that the root is an overlay, `tail -f` and its like would distrust inotify and poll.
    fn name(&self) -> &'static str {
        "tmpfs"
    }

    fn magic(&self) -> u32 {
        TMPFS_MAGIC
    }

    fn root(&self, superblock: &Rc<Superblock>) -> Result<Rc<Inode>> {
        (self.make_root)(superblock)
    }

    fn capacity(&self) -> Capacity {
        if self.is_in_ram { usage::ram_capacity() } else { usage::disk_capacity() }
    }

    fn stores_files(&self) -> bool {
        true
    }

    fn evict(&self, inode: &Inode) {
        self.linked.borrow_mut().remove(&inode.number);
    }
}

/// An empty directory.
pub fn directory(superblock: &Rc<Superblock>, permissions: u32) -> Rc<Inode> {
    Inode::fresh(superblock, S_IFDIR | permissions, TmpfsDirectory::over(Nothing))
}

/// What makes a regular file of these pages, in any file system.
pub fn file(pages: Pages) -> Box<dyn InodeOps> {
    Box::new(TmpfsFile::new(pages))
}

/// A file that no directory holds, shown as a deleted `/{label}`.
pub fn unnamed_file(label: &[u8]) -> Rc<Inode> {
    let metadata = Metadata { links: 0, ..Metadata::fresh(S_IFREG | 0o777) };
    let file = Box::new(TmpfsFile::new(Pages::pinned()));
    let inode = Inode::new(&SHARED_MEMORY, Inode::new_number(), metadata, file);
    inode.set_label(&[b"/", label].concat());
    inode
}

/// Fills a directory that no program has seen yet, so its times and links stay as they are.
pub fn add(directory: &Rc<Inode>, name: &[u8], inode: &Rc<Inode>) -> Result {
    let at = Location { parent: directory.clone(), name: name.into(), names_directory: false };
    directory.directory()?.link(&at, inode)
}

/// The inode that stands for a file of a lower layer, and takes the changes to it.
pub fn overlay<L: Lower>(superblock: &Rc<Superblock>, node: Node<L>) -> Result<Rc<Inode>> {
    let Node { number, metadata, device, data } = node;
    let is_linked = metadata.links > 1 && metadata.mode & S_IFMT != S_IFDIR;
    let linked = is_linked.then(|| superblock.downcast::<Tmpfs>()).flatten().map(|it| &it.linked);
    if let Some(inode) = linked.and_then(|linked| linked.borrow().get(&number).cloned()) {
        return Ok(inode);
    }
    let ops: Box<dyn InodeOps> = match metadata.mode & S_IFMT {
        S_IFREG => Box::new(TmpfsFile::over(data)),
        S_IFDIR => Box::new(TmpfsDirectory::over(data)),
        S_IFLNK => Box::new(Symlink(data.link_target()?)),
        kind => special(kind, device).ok_or(EIO)?,
    };
    let inode = Inode::new(superblock, number, metadata, ops);
    inode.mark_pristine();
    if let Some(linked) = linked {
        linked.borrow_mut().insert(number, inode.clone());
    }
    Ok(inode)
}
