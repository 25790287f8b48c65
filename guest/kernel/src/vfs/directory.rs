//! Directories: what a file system supplies, and looking up and listing through it.

use super::{Inode, InodeOps, Location, Metadata, Pages, promises};
use crate::prelude::*;

/// The positions of `.` and `..` come before all others.
const DOTS: u64 = 2;

/// The names in a directory. With only `lookup` and `list` it is a read-only one.
///
/// `directory` is the inode that this belongs to, and a name is never `.` or `..`. Before a change,
/// the caller has looked the names up and made Linux's checks. It then sees to link counts, times
/// and inotify.
pub trait Directory {
    /// What `name` stands for. Locks and watches belong to the inode, so they work only if
    /// each lookup of a file gives the same one. If that can be found under several names, this
    /// must [set its place](Inode::set_place) to the latest.
    fn lookup(&self, directory: &Rc<Inode>, name: &[u8]) -> Result<Rc<Inode>>;

    /// Shows `visit` the entries from position `from` on, until it returns false.
    ///
    /// An entry keeps its position until it is removed, so that a program can delete what it lists,
    /// as `rm -r` does, without skipping or repeating anything.
    fn list(
        &self,
        directory: &Inode,
        from: u64,
        visit: &mut dyn FnMut(&DirectoryEntry) -> bool,
    ) -> Result;

    /// The names that may differ from the image, in order, if the directory keeps track of that.
    fn changes(&self) -> Option<Vec<Change>> {
        None
    }

    /// Whether it supplies the methods below.
    fn is_writable(&self) -> bool {
        false
    }

    /// Makes a file under a vacant name.
    fn create(&self, _at: &Location, _metadata: Metadata, _new: NewInode) -> Result<Rc<Inode>> {
        Err(EPERM)
    }

    /// Makes an empty regular file with no name, for `O_TMPFILE`.
    fn create_unnamed(&self, _directory: &Inode, _metadata: Metadata) -> Result<Rc<Inode>> {
        Err(EOPNOTSUPP)
    }

    /// Makes a name stand for `inode`, in place of anything there.
    fn link(&self, _at: &Location, _inode: &Rc<Inode>) -> Result {
        Err(EPERM)
    }

    /// Removes the name of a file, or of an empty directory.
    fn unlink(&self, _at: &Location) -> Result {
        Err(EPERM)
    }

    /// Moves a name of this directory to a place in the same file system. What was there is
    /// replaced, unless it is to be `exchanged`.
    fn rename(
        &self,
        _from: &Location,
        _to: &Location,
        _moved: &Rc<Inode>,
        _exchanged: Option<&Rc<Inode>>,
    ) -> Result {
        Err(EPERM)
    }
}

/// What a directory is asked to make.
pub enum NewInode {
    /// A regular file that starts with these bytes.
    File(Pages),
    Directory,
    Symlink(Box<[u8]>),
    /// A FIFO, a socket or a device, which works alike on every file system.
    Special(Box<dyn InodeOps>),
}

/// One line of a directory's listing.
pub struct DirectoryEntry<'a> {
    pub name: &'a [u8],
    pub number: u64,
    /// A `DT_` value.
    pub kind: u8,
    /// Where the listing goes on after this entry.
    pub next: u64,
}

impl<'a> DirectoryEntry<'a> {
    /// The entry at `position`, by which `name` stands for `inode`.
    pub fn of(inode: &Inode, name: &'a [u8], position: u64) -> Self {
        // The `DT_` values are the `S_IFMT` ones, shifted.
        Self { name, number: inode.number, kind: (inode.kind() >> 12) as u8, next: position + 1 }
    }
}

/// A name that may differ from the image.
pub struct Change {
    pub name: Rc<[u8]>,
    pub origin: Origin,
    /// None if the name has been removed.
    pub inode: Option<Rc<Inode>>,
}

/// How a name relates to the image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It stands for what it does in the image.
    Image,
    /// The image has the name, for something that is gone.
    Replaced,
    /// The image lacks the name, which has this position.
    Added(u64),
}

impl Inode {
    pub fn directory(&self) -> Result<&dyn Directory> {
        self.ops().as_directory().ok_or(ENOTDIR)
    }

    /// What `name`, which is neither `.` nor `..`, stands for in this directory, under any mount.
    #[inline]
    pub fn child(self: &Rc<Self>, name: &[u8]) -> Result<Rc<Inode>> {
        ensure(name.len() <= NAME_MAX as usize, ENAMETOOLONG)?;
        let found = self.ops().child(self, name);
        let inode = found.map_err(|errno| promises::explain(self, name, errno))?;
        if inode.place.borrow().is_none() {
            inode.set_place(self, &name.into());
        }
        Ok(inode)
    }

    /// Shows `visit` the entries from `position` on, until it returns false.
    pub fn list(&self, position: u64, mut visit: impl FnMut(DirectoryEntry) -> bool) -> Result {
        let (directory, parent) = (self.directory()?, self.ancestors().next());
        let parent = parent.as_deref().unwrap_or(self);
        let dots = [DirectoryEntry::of(self, b".", 0), DirectoryEntry::of(parent, b"..", 1)];
        if !dots.into_iter().skip(position as usize).all(&mut visit) {
            return Ok(());
        }
        directory.list(self, position.saturating_sub(DOTS), &mut |entry| {
            visit(DirectoryEntry { next: entry.next + DOTS, ..*entry })
        })
    }

    /// The names in this directory, without `.` and `..`.
    pub fn names(&self) -> Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        self.list(DOTS, |entry| {
            names.push(entry.name.to_vec());
            true
        })?;
        Ok(names)
    }

    pub(super) fn ensure_empty(&self) -> Result {
        let mut is_empty = true;
        self.list(DOTS, |_| {
            is_empty = false;
            false
        })?;
        ensure(is_empty, ENOTEMPTY)
    }
}
