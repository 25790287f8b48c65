//! Noting the changes in a whole tree, for the host.
//!
//! It hears what inotify does, but needs no watch on each directory. So nothing is missed in one that
//! has just been made, and a path is right even if a directory on it has just been moved.

use abi::watch::{ChangeKind, FileChange, MAX_CHANGES};

use super::inotify::Inotify;
use super::{Inode, Path};
use crate::prelude::*;
use crate::sched::{self, WaitQueue};

frame::global! {
    static ALL: RefCell<BTreeMap<u32, Rc<TreeWatch>>> = RefCell::default();
}

pub struct TreeWatch {
    root: Path,
    is_recursive: bool,
    /// As they are sent.
    changes: RefCell<Vec<u8>>,
    /// Where the last of them starts.
    last: Cell<usize>,
    /// Why no more are noted.
    end: Cell<Option<Errno>>,
    pub queue: WaitQueue,
    /// It asks for no events. But a volume looks for the host's changes only where there is a watch.
    interest: Inotify,
}

pub fn add(number: u32, root: Path, is_recursive: bool) -> Result {
    ensure(root.is_directory(), ENOTDIR)?;
    let (changes, last, end, queue) = Default::default();
    let interest = Inotify::new();
    let watch = TreeWatch { root, is_recursive, changes, last, end, queue, interest };
    watch.show_interest(watch.root.inode.clone());
    ALL.borrow_mut().insert(number, watch.into());
    Ok(())
}

pub fn find(number: u32) -> Option<Rc<TreeWatch>> {
    ALL.borrow().get(&number).cloned()
}

pub fn remove(number: u32) {
    let removed = ALL.borrow_mut().remove(&number);
    drop(removed);
}

pub fn remove_all() {
    // Most guests have none, and then no page is written.
    if !ALL.borrow().is_empty() {
        ALL.take();
    }
}

/// Takes an event of inotify's: for the entry `name` of `inode`, or without a name for `inode` itself.
pub(super) fn hear(inode: &Inode, event: u32, name: &[u8]) {
    let kind = match event & !IN_ISDIR {
        IN_CREATE | IN_MOVED_TO => ChangeKind::Created,
        IN_MODIFY => ChangeKind::Written,
        IN_DELETE | IN_DELETE_SELF => ChangeKind::Removed,
        IN_MOVED_FROM => ChangeKind::Renamed,
        IN_ATTRIB => ChangeKind::Attributes,
        _ => return,
    };
    for watch in ALL.borrow().values().filter(|watch| watch.end.get().is_none()) {
        if name.is_empty() {
            if kind == ChangeKind::Removed && watch.is_root(inode) {
                watch.finish(ENOENT);
            }
        } else if let Some(path) = watch.path_of(inode, name) {
            if kind == ChangeKind::Created && event & IN_ISDIR != 0 {
                watch.take_in(path.clone());
            }
            watch.note(&FileChange { kind, path });
        }
    }
}

impl TreeWatch {
    /// The changes since the last call. With none, it fails if there will be no more.
    pub fn take(&self) -> Result<Vec<u8>> {
        self.last.set(0);
        let changes = self.changes.take();
        self.end.get().filter(|_| changes.is_empty()).map_or(Ok(changes), Err)
    }

    fn is_root(&self, inode: &Inode) -> bool {
        core::ptr::eq(inode, &*self.root.inode)
    }

    /// `None` if the entry is outside the tree.
    fn path_of(&self, directory: &Inode, name: &[u8]) -> Option<Vec<u8>> {
        if self.is_root(directory) {
            return Some(name.into());
        }
        let (mut place, mut names) = (directory.place().filter(|_| self.is_recursive)?, Vec::new());
        while !self.is_root(&place.0) {
            names.push(place.1);
            place = place.0.place()?;
        }
        let parts = [&place.1].into_iter().chain(names.iter().rev()).map(|part| &part[..]);
        Some(Vec::from_iter(parts.chain([name])).join(&b'/'))
    }

    /// A change that repeats the last one is dropped, as inotify does.
    fn note(&self, change: &FileChange) {
        let (record, mut changes) = (abi::message::encode(change), self.changes.borrow_mut());
        if changes.len() + record.len() > MAX_CHANGES {
            self.finish(ENOBUFS);
        } else if changes[self.last.get()..] != record {
            self.last.set(changes.len());
            changes.extend(record);
            self.queue.wake();
        }
    }

    fn finish(&self, reason: Errno) {
        self.end.set(Some(reason));
        self.queue.wake();
    }

    fn needs_each_directory(&self) -> bool {
        self.is_recursive && self.root.mount.serves_host()
    }

    /// Shows interest in a new directory, once its file system is no longer in the middle of the change.
    fn take_in(self: &Rc<Self>, path: Vec<u8>) {
        if self.needs_each_directory() {
            let watch = self.clone();
            sched::spawn_service(async move {
                let mut names = path.split(|&byte| byte == b'/');
                let found = names.try_fold(watch.root.inode.clone(), |it, name| it.child(name));
                found.into_iter().for_each(|directory| watch.show_interest(directory));
            });
        }
    }

    fn show_interest(&self, top: Rc<Inode>) {
        // A stack, so that a deep tree needs no deep recursion.
        let mut directories = vec![top];
        while let Some(directory) = directories.pop() {
            if self.interest.watch(&directory, 0).is_ok() && self.needs_each_directory() {
                // What cannot be listed or found has just been removed.
                let names = directory.names().unwrap_or_default();
                let children = names.iter().flat_map(|name| directory.child(name));
                directories.extend(children.filter(|child| child.is_directory()));
            }
        }
    }
}
