//! File systems: what each kind supplies, and one instance of a kind.

use core::any::Any;

use super::Inode;
use crate::prelude::*;

frame::global! {
    static LAST_DEVICE: Cell<u32> = Cell::new(0);
}

/// A kind of file system. Its inodes do the rest, through [`InodeOps`](super::InodeOps).
///
/// No method of these traits waits for another task, since lookups and page faults cannot.
pub trait FileSystem: Any {
    /// Its type in `/proc/mounts`.
    fn name(&self) -> &'static str;

    /// Its type in `statfs`.
    fn magic(&self) -> u32;

    /// Makes the root directory, as the file system is mounted.
    fn root(&self, superblock: &Rc<Superblock>) -> Result<Rc<Inode>>;

    /// What `df` shows.
    fn capacity(&self) -> Capacity {
        Capacity::default()
    }

    /// Whether it keeps users' files, as opposed to showing the kernel's state.
    fn stores_files(&self) -> bool {
        false
    }

    /// Whether its files can have extended attributes.
    fn keeps_attributes(&self) -> bool {
        self.stores_files()
    }

    /// Whether every change fails with `EROFS`.
    fn is_read_only(&self) -> bool {
        false
    }

    /// Its own options in `/proc/mounts`, each after a comma.
    fn options(&self) -> String {
        String::new()
    }

    /// Takes the options of a remount.
    fn reconfigure(&self, _options: &[u8]) -> Result {
        Ok(())
    }

    /// Its last mount has gone, though files of it may still be mapped.
    fn unmounted(&self, _root: &Rc<Inode>) {}

    /// `inode` has lost its last name, though it may still be open.
    fn evict(&self, _inode: &Inode) {}
}

/// The room in a file system, in bytes.
#[derive(Default)]
pub struct Capacity {
    pub total: u64,
    pub free: u64,
    /// How many files it can have, and how many more, if that is limited apart.
    pub files: Option<(u64, u64)>,
}

/// One instance of a file system, which each of its inodes holds.
pub struct Superblock {
    /// Its `st_dev`.
    pub device: u32,
    pub file_system: Box<dyn FileSystem>,
}

impl Superblock {
    pub fn new(file_system: impl FileSystem) -> Rc<Self> {
        LAST_DEVICE.update(|device| device + 1);
        Rc::new(Self {
            device: super::device::number(0, LAST_DEVICE.get()),
            file_system: Box::new(file_system),
        })
    }

    /// The file system, if it is a `T`.
    pub fn downcast<T: FileSystem>(&self) -> Option<&T> {
        (&*self.file_system as &dyn Any).downcast_ref()
    }
}
