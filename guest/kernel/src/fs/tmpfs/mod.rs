//! tmpfs: files that last as long as the guest, alone or laid over a read-only [lower layer](Lower).
//!
//! A name of the lower layer gets an inode when it is first looked up. From then on the inode is the
//! truth, and the layer only supplies what has not changed: the entries of a directory, the pages of
//! a file. So nothing is ever copied up whole. A new file is the same thing over [`Nothing`].

mod directory;
mod file;
mod handles;
mod lower;
mod options;

pub use handles::Handle;
pub use lower::{Lower, Node};

use self::directory::TmpfsDirectory;
use self::file::TmpfsFile;
use self::lower::Nothing;
use self::options::Limits;
use super::special;
use crate::prelude::*;
use crate::vfs::{
    Capacity, Change, FileSystem, Inode, InodeOps, Location, Metadata, Pages, Superblock, Symlink,
    usage,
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
    /// Only one that a program has mounted has these.
    limits: Option<Box<Limits>>,
}

impl Tmpfs {
    /// One whose root is an empty [`directory`], or an [`overlay`]. Its files may go to the disk.
    pub fn new(make_root: MakeRoot) -> Self {
        Self { make_root, linked: RefCell::default(), is_in_ram: false, limits: None }
    }

    /// The same, but its files are memory, and count against that limit.
    pub fn in_ram(make_root: MakeRoot) -> Self {
        Self { is_in_ram: true, ..Self::new(make_root) }
    }

    /// An empty one in RAM, with the options of `mount`.
    pub fn with_options(options: &[u8]) -> Result<Self> {
        let limits = Some(Box::new(Limits::parse(options)?));
        Ok(Self { limits, ..Self::in_ram(|superblock| Ok(directory(superblock, 0o1777))) })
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
        let root = (self.make_root)(superblock)?;
        self.limits.as_ref().inspect(|limits| limits.describe(&root));
        Ok(root)
    }

    fn capacity(&self) -> Capacity {
        match &self.limits {
            Some(limits) => limits.capacity(),
            None if self.is_in_ram => usage::ram_capacity(),
            None => usage::disk_capacity(),
        }
    }

    fn stores_files(&self) -> bool {
        true
    }

    fn options(&self) -> String {
        self.limits.as_ref().map_or_else(String::new, |limits| limits.to_options())
    }

    /// The kernel's own are as large as the host allows.
    fn reconfigure(&self, options: &[u8]) -> Result {
        self.limits.as_ref().map_or(ensure(options.is_empty(), EINVAL), |it| it.change(options))
    }

    /// A directory and its entries hold each other, so the names must be removed one by one.
    fn unmounted(&self, root: &Rc<Inode>) {
        let mut pending = Vec::from_iter(self.limits.is_some().then(|| root.clone()));
        while let Some(inode) = pending.pop() {
            let Ok(directory) = inode.directory() else { continue };
            for Change { name, inode: child, .. } in directory.changes().unwrap_or_default() {
                let _ = directory.unlink(&location(&inode, &name));
                pending.extend(child);
            }
        }
    }

    fn evict(&self, inode: &Inode) {
        self.limits.as_ref().inspect(|limits| limits.forget_file());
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
    directory.directory()?.link(&location(directory, name), inode)
}

fn location(directory: &Rc<Inode>, name: &[u8]) -> Location {
    Location { parent: directory.clone().into(), name: name.into(), names_directory: false }
}

/// The inode that stands for a file of a lower layer, and takes the changes to it.
pub fn overlay<L: Lower>(superblock: &Rc<Superblock>, node: Node<L>) -> Result<Rc<Inode>> {
    let Node { number, metadata, device, attributes, data } = node;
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
    attributes.into_iter().for_each(|(name, value)| inode.store_attribute(&name, Some(value)));
    inode.mark_pristine();
    if let Some(linked) = linked {
        linked.borrow_mut().insert(number, inode.clone());
    }
    Ok(inode)
}
