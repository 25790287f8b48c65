//! Mounts: how file systems are joined into a tree.
//!
//! A [`Mount`] shows some directory or file of a file system at a place in another mount, and has
//! flags of its own. It owns the mounts that are on it. A [`Tree`] is all that hangs from one root,
//! and is what a mount namespace holds.

mod changes;
mod propagation;
mod tree;

pub use tree::{Tree, VFS};

use self::propagation::Propagation;
use super::{Inode, Path, Superblock};
use crate::prelude::*;
use crate::process::{self, Namespace};

/// The `MS_` flags that say when a read sets the time of access. With none of them, each read does.
pub const ACCESS_TIME_FLAGS: u32 = MS_NOATIME | MS_NODIRATIME | MS_RELATIME;
/// The `MS_` flags that belong to a mount, and not to its file system.
pub const MOUNT_FLAGS: u32 =
    MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOSYMFOLLOW | ACCESS_TIME_FLAGS;

/// How many mounts there can be in all. Each recursive bind can double their number.
const LIMIT: usize = 1 << 15;

frame::global! {
    static LAST_ID: Cell<u32> = Cell::new(0);
    static COUNT: Cell<usize> = Cell::new(0);
}

/// A file system for as long as it is mounted anywhere: what a mount and its binds share.
pub struct Instance {
    pub root: Rc<Inode>,
    /// What `mount` was given in place of a device.
    pub source: Box<[u8]>,
    /// The user namespace of whoever mounted it.
    pub owner: Namespace,
    pub is_read_only: Cell<bool>,
    /// How many of its files are open for writing.
    writers: Cell<u32>,
}

impl Instance {
    pub fn new(superblock: &Rc<Superblock>, source: &[u8]) -> Result<Rc<Self>> {
        let root = superblock.file_system.root(superblock)?;
        let mut instance = Self::with_root(root, source);
        process::current()
            .inspect(|it| instance.owner = it.process.credentials().namespace.clone());
        Ok(Rc::new(instance))
    }

    fn with_root(root: Rc<Inode>, source: &[u8]) -> Self {
        let owner = Namespace::default();
        Self {
            root,
            source: source.into(),
            owner,
            is_read_only: Cell::new(false),
            writers: Cell::new(0),
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.root.superblock.file_system.unmounted(&self.root);
    }
}

/// Who made a mount.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Maker {
    /// The host, which relies on it: the root, and the volumes. No program can move or unmount it.
    Host,
    /// The kernel, at boot.
    Kernel,
    Program,
}

/// Where a mount is attached.
#[derive(Clone)]
struct MountPoint {
    parent: Weak<Mount>,
    inode: Rc<Inode>,
    /// Which name is covered, if the file has several.
    name: Option<Rc<[u8]>>,
}

/// A part of a file system, at its place in a tree.
pub struct Mount {
    /// A later mount has a higher one.
    pub id: u32,
    pub instance: Rc<Instance>,
    pub root: Rc<Inode>,
    pub maker: Maker,
    flags: Cell<u32>,
    /// The flags that a more privileged namespace has set, and that must stay as they are.
    locked_flags: Cell<u32>,
    /// Whether it came from such a namespace along with its parent, so that what it hides must stay
    /// hidden.
    is_locked: Cell<bool>,
    /// Set by `MNT_EXPIRE`, and cleared by any use.
    is_expiring: Cell<bool>,
    /// Whether each lookup makes a new inode, so that only numbers tell which are the same.
    is_synthetic: bool,
    writers: Cell<u32>,
    propagation: Cell<Propagation>,
    tree: RefCell<Weak<Tree>>,
    point: RefCell<Option<MountPoint>>,
    children: RefCell<Vec<Rc<Mount>>>,
}

impl Mount {
    /// A mount of all of `instance` that is not attached yet, with these `MS_` flags.
    pub fn new(instance: Rc<Instance>, flags: u32, maker: Maker) -> Rc<Self> {
        Self::showing(instance.root.clone(), instance, flags, maker)
    }

    /// A mount of `root` that belongs to no tree.
    pub fn alone(root: Rc<Inode>) -> Rc<Self> {
        Self::new(Rc::new(Instance::with_root(root, b"")), 0, Maker::Kernel)
    }

    fn showing(root: Rc<Inode>, instance: Rc<Instance>, flags: u32, maker: Maker) -> Rc<Self> {
        LAST_ID.update(|id| id.wrapping_add(1));
        COUNT.update(|count| count + 1);
        Rc::new(Self {
            id: LAST_ID.get(),
            is_synthetic: !root.superblock.file_system.stores_files(),
            instance,
            root,
            maker,
            flags: Cell::new(flags & MOUNT_FLAGS),
            locked_flags: Cell::new(0),
            is_locked: Cell::new(false),
            is_expiring: Cell::new(false),
            writers: Cell::new(0),
            propagation: Cell::default(),
            tree: RefCell::default(),
            point: RefCell::default(),
            children: RefCell::default(),
        })
    }

    /// Its `MS_` flags. It is read-only if its file system is.
    pub fn flags(&self) -> u32 {
        let is_frozen = self.root.superblock.file_system.is_read_only();
        self.flags.get() | if is_frozen { MS_RDONLY } else { 0 }
    }

    /// Whether a program has given it any of these flags.
    #[inline]
    pub fn has(&self, flags: u32) -> bool {
        self.flags.get() & flags != 0
    }

    pub fn is_read_only(&self) -> bool {
        self.flags() & MS_RDONLY != 0 || self.instance.is_read_only.get()
    }

    /// The flags that say when a read through it sets the time of access.
    pub fn access_times(&self) -> u32 {
        let is_frozen = self.has(MS_RDONLY) || self.instance.is_read_only.get();
        if is_frozen { MS_NOATIME } else { self.flags.get() & ACCESS_TIME_FLAGS }
    }

    /// What a program has made read-only is so to programs, and does not stop the host's copies.
    pub fn ensure_writable(&self) -> Result {
        self.root.ensure_changeable()?;
        let is_closed = self.has(MS_RDONLY) || self.instance.is_read_only.get();
        ensure(!is_closed || process::current().is_none(), EROFS)
    }

    /// Counts a file that has been opened for writing, or that has been closed.
    pub(super) fn count_writer(&self, change: i32) {
        for writers in [&self.writers, &self.instance.writers] {
            writers.update(|count| count.saturating_add_signed(change));
        }
    }

    /// The place that it covers, unless it is a root or is detached.
    pub fn mount_point(&self) -> Option<Path> {
        let MountPoint { parent, inode, .. } = self.point.borrow().clone()?;
        Some(Path { mount: parent.upgrade()?, inode })
    }

    pub fn parent(&self) -> Option<Rc<Mount>> {
        self.point.borrow().as_ref()?.parent.upgrade()
    }

    /// Its root, as a path.
    pub fn top(self: &Rc<Self>) -> Path {
        Path { mount: self.clone(), inode: self.root.clone() }
    }

    /// Whether two of its inodes stand for the same file.
    pub(super) fn is_same(&self, one: &Inode, other: &Inode) -> bool {
        core::ptr::eq(one, other) || self.is_synthetic && one.id() == other.id()
    }

    /// Whether `inode` is `directory` or lies below it.
    fn is_within(&self, inode: &Inode, directory: &Inode) -> bool {
        self.is_same(inode, directory) || inode.ancestors().any(|it| self.is_same(&it, directory))
    }

    /// Whether `inode` is in the part of the file system that this shows.
    pub(super) fn shows(&self, inode: &Inode) -> bool {
        inode.shares_file_system_with(&self.root)
            && (self.is_whole() || self.is_within(inode, &self.root))
    }

    /// Whether it shows all of its file system.
    pub fn is_whole(&self) -> bool {
        self.is_same(&self.root, &self.instance.root)
    }

    /// The mount that is on `inode`, as that was last found.
    #[inline]
    pub(super) fn child_at(&self, inode: &Inode) -> Option<Rc<Mount>> {
        if !(inode.was_mounted_on.get() || self.is_synthetic) {
            return None;
        }
        self.children.borrow().iter().find(|child| child.covers(inode)).cloned()
    }

    fn covers(&self, inode: &Inode) -> bool {
        let Some(point) = &*self.point.borrow() else { return false };
        let has_name = |name: &Rc<[u8]>| inode.place().is_some_and(|(_, own)| own == *name);
        point.inode.id() == inode.id()
            && point.parent.upgrade().is_some_and(|it| it.is_same(&point.inode, inode))
            && point.name.as_ref().is_none_or(has_name)
    }

    /// This mount and all that are on it, each before those on itself.
    pub fn family(self: &Rc<Self>) -> Vec<Rc<Mount>> {
        let (mut family, mut next) = (vec![self.clone()], 0);
        while let Some(mount) = family.get(next).cloned() {
            family.extend(mount.children.borrow().iter().cloned());
            next += 1;
        }
        family
    }

    /// Whether the host relies on it, or on one that is on it.
    pub(super) fn serves_host(self: &Rc<Self>) -> bool {
        self.family().iter().any(|it| it.maker == Maker::Host)
    }

    /// Puts it on `at`. A mount that is there already goes on top of this one.
    fn attach(self: &Rc<Self>, at: &Path) {
        let earlier = at.mount.child_at(at);
        let has_aliases = !at.is_directory() && at.metadata().links > 1;
        let name = at.place().filter(|_| has_aliases).map(|(_, name)| name);
        self.link(&at.mount, &at.inode, name);
        let tree = at.mount.tree.borrow().clone();
        self.family().iter().for_each(|mount| _ = mount.tree.replace(tree.clone()));
        if let Some(earlier) = earlier {
            earlier.unlink();
            let top = self.top().topmost();
            earlier.link(&top.mount, &top.inode, None);
        }
        self.note_change();
    }

    fn link(self: &Rc<Self>, parent: &Rc<Mount>, inode: &Rc<Inode>, name: Option<Rc<[u8]>>) {
        inode.was_mounted_on.set(true);
        let point = MountPoint { parent: Rc::downgrade(parent), inode: inode.clone(), name };
        self.point.replace(Some(point));
        parent.children.borrow_mut().push(self.clone());
    }

    /// Takes it off its parent, along with all that is on it.
    fn unlink(self: &Rc<Self>) {
        self.note_change();
        if let Some(parent) = self.point.take().and_then(|point| point.parent.upgrade()) {
            parent.children.borrow_mut().retain(|child| !Rc::ptr_eq(child, self));
        }
    }

    /// What the waiting runtime has loaded may be hidden now, or may have been all along.
    fn note_change(&self) {
        if let Some(point) = self.mount_point().filter(|it| it.mount.is_in(&VFS.tree())) {
            point.note_change();
        }
    }

    pub fn is_in(&self, tree: &Tree) -> bool {
        core::ptr::eq(self.tree.borrow().as_ptr(), tree)
    }

    pub(super) fn shares_tree_with(&self, other: &Mount) -> bool {
        self.tree.borrow().ptr_eq(&other.tree.borrow())
    }

    /// A program has named something in it.
    #[inline]
    pub(super) fn note_use(&self) {
        if self.is_expiring.get() {
            self.is_expiring.set(false);
        }
    }
}

impl Drop for Mount {
    /// Mounts can be stacked too high to drop by recursion.
    fn drop(&mut self) {
        COUNT.update(|count| count - 1);
        let mut orphans = self.children.take();
        while let Some(orphan) = orphans.pop() {
            orphan.point.take();
            if Rc::strong_count(&orphan) == 1 {
                orphans.append(&mut orphan.children.borrow_mut());
            }
        }
    }
}

/// Fails unless there may be `count` more mounts.
fn make_room(count: usize) -> Result {
    ensure(COUNT.get().saturating_add(count) <= LIMIT, ENOSPC)?;
    crate::mm::oom::make_room_in_heap(count * 2 * size_of::<Mount>())
}
