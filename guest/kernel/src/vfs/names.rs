//! Making, removing and moving names, with Linux's checks in Linux's order.

use super::usage;
use super::{Caller, Follow, Inode, Location, Metadata, NewInode, Path, VFS, inotify};
use crate::prelude::*;
use crate::time::Timespec;

impl Caller {
    /// Makes a file of any kind. `mode` holds the kind, and permissions that the umask reduces.
    pub fn create(&self, at: &Location, mode: u32, new: NewInode) -> Result<Rc<Inode>> {
        self.ensure_vacant(at, mode & S_IFMT == S_IFDIR)?;
        let inode = at.parent.directory()?.create(at, self.metadata_in(&at.parent, mode), new)?;
        inode.inherit_acl(&at.parent);
        record_name(at, &inode);
        at.parent.notify_entry(IN_CREATE, 0, &at.name, &inode);
        Ok(inode)
    }

    /// The directory at `path`, made along with those above it where they are missing.
    pub fn make_directories(&self, path: &[u8]) -> Result<Path> {
        let mut caller = self.clone();
        for (_, part) in path
            .split_inclusive(|&byte| byte == b'/')
            .enumerate()
            .filter(|&(index, part)| index == 0 || part != b"/")
        {
            caller.start = match caller.reach(part, Follow::Yes) {
                Err(ENOENT) => {
                    let at = caller.locate(part)?;
                    let inode = caller.create(&at, S_IFDIR | 0o777, NewInode::Directory)?;
                    Path { inode, ..at.parent }
                }
                found => found?,
            };
        }
        ensure(caller.start.is_directory(), ENOTDIR).map(|()| caller.start)
    }

    /// Gives `inode` a further name.
    pub fn link(&self, inode: &Path, at: &Location) -> Result {
        self.ensure_vacant(at, false)?;
        ensure(Rc::ptr_eq(&inode.mount, &at.parent.mount), EXDEV)?;
        ensure(!inode.is_directory(), EPERM)?;
        ensure(inode.metadata().links > 0 || inode.extras().awaits_name.take(), ENOENT)?;
        add_link(at, inode)?;
        inode.notify_self(IN_ATTRIB);
        at.parent.notify_entry(IN_CREATE, 0, &at.name, inode);
        Ok(())
    }

    /// Removes a name, which must be of an empty directory or must not be of a directory.
    pub fn remove(&self, at: &Location, is_directory: bool) -> Result {
        match (&*at.name, is_directory) {
            (b"", true) => return Err(EBUSY),
            (b".", true) => return Err(EINVAL),
            (b"..", true) => return Err(ENOTEMPTY),
            _ => ensure(at.is_ordinary(), EISDIR)?,
        }
        at.parent.mount.ensure_writable()?;
        let inode = at.parent.child(&at.name)?;
        ensure(inode.is_directory() || !at.names_directory, ENOTDIR)?;
        self.ensure_replaceable(at, &inode, is_directory)?;
        let covers = VFS.mounts_on(&inode);
        at.parent.directory()?.unlink(at)?;
        covers.iter().for_each(|mount| mount.dismantle());
        count_subdirectory(&at.parent, &inode, -1);
        forget(&inode);
        at.parent.notify_entry(IN_DELETE, 0, &at.name, &inode);
        Ok(())
    }

    /// Moves a name, as `renameat2` does with these flags.
    pub fn rename(&self, from: &Location, to: &Location, flags: u32) -> Result {
        retry_if_stale(|| self.try_rename(from, to, flags))
    }

    fn try_rename(&self, from: &Location, to: &Location, flags: u32) -> Result {
        let exchanges = flags & RENAME_EXCHANGE != 0;
        ensure(Rc::ptr_eq(&from.parent.mount, &to.parent.mount), EXDEV)?;
        ensure(from.is_ordinary() && to.is_ordinary(), EBUSY)?;
        from.parent.mount.ensure_writable()?;
        let moved = from.parent.child(&from.name)?;
        let displaced = match to.parent.child(&to.name) {
            Err(ENOENT) if !exchanges => None,
            found => Some(found?),
        };
        ensure(displaced.is_none() || flags & RENAME_NOREPLACE == 0, EEXIST)?;
        ensure(
            moved.is_directory() || !from.names_directory && (exchanges || !to.names_directory),
            ENOTDIR,
        )?;
        ensure(!holds(&moved, &to.parent), EINVAL)?;
        if let Some(displaced) = &displaced {
            ensure(!holds(displaced, &from.parent), if exchanges { EINVAL } else { ENOTEMPTY })?;
            if Rc::ptr_eq(displaced, &moved) {
                return Ok(());
            }
        }
        self.ensure_removable(from, &moved)?;
        match &displaced {
            Some(displaced) if exchanges => self.ensure_removable(to, displaced)?,
            Some(displaced) => self.ensure_replaceable(to, displaced, moved.is_directory())?,
            None => self.ensure_writable(&to.parent)?,
        }

        let exchanged = displaced.as_ref().filter(|_| exchanges);
        let covers = displaced.iter().filter(|_| !exchanges).flat_map(|it| VFS.mounts_on(it));
        let covers = Vec::from_iter(covers);
        from.parent.directory()?.rename(from, to, &moved, exchanged)?;
        covers.iter().for_each(|mount| mount.dismantle());
        count_subdirectory(&from.parent, &moved, -1);
        if let Some(displaced) = &displaced {
            count_subdirectory(&to.parent, displaced, -1);
        }
        arrive(&moved, from, to);
        match displaced {
            Some(displaced) if exchanges => arrive(&displaced, to, from),
            Some(displaced) => forget(&displaced),
            None => {}
        }
        Ok(())
    }

    /// The metadata of a file that is made in `parent`.
    pub(super) fn metadata_in(&self, parent: &Inode, mode: u32) -> Metadata {
        let handed_down = || parent.acl(super::acl::DEFAULT).map(|acl| !acl.mode() & 0o777);
        let umask = if mode & S_IFMT == S_IFLNK { 0 } else { handed_down().unwrap_or(self.umask) };
        let mut metadata = Metadata {
            uid: self.credentials.user.for_files,
            gid: self.credentials.group.for_files,
            co_owner: self.credentials.shares_with(),
            ..Metadata::new(mode & !umask, Timespec::now())
        };
        let above = parent.metadata();
        if above.mode & S_ISGID != 0 {
            metadata.gid = above.gid;
            let may_keep = self.credentials.is_in_group(above.gid)
                || self.credentials.can_over(&above, CAP_FSETID);
            if mode & S_IFMT == S_IFDIR {
                metadata.mode |= S_ISGID;
            } else if mode & S_IXGRP != 0 && !may_keep {
                metadata.mode &= !S_ISGID;
            }
        }
        metadata
    }

    pub(super) fn ensure_writable(&self, directory: &Path) -> Result {
        directory.mount.ensure_writable()?;
        ensure(directory.metadata().links > 0, ENOENT)?;
        ensure(directory.directory()?.is_writable(), EPERM)?;
        directory.ensure_permitted(&self.credentials, W_OK | X_OK)
    }

    fn ensure_vacant(&self, at: &Location, for_directory: bool) -> Result {
        match self.find(at) {
            Ok(_) => Err(EEXIST),
            Err(ENOENT) if for_directory || !at.names_directory => {
                ensure(at.parent.directory()?.is_writable(), ENOENT)?;
                self.ensure_writable(&at.parent)?;
                usage::make_room_to_pin()
            }
            Err(errno) => Err(errno),
        }
    }

    fn ensure_removable(&self, at: &Location, inode: &Inode) -> Result {
        self.ensure_writable(&at.parent)?;
        let is_sticky = at.parent.metadata().mode & S_ISVTX != 0;
        ensure(
            !is_sticky
                || inode.is_owned_by(&self.credentials)
                || at.parent.is_owned_by(&self.credentials),
            EPERM,
        )?;
        // The mounts of other namespaces do not hold a name: they go with it. A volume must not.
        let holds_name =
            |it: &Rc<super::Mount>| it.shares_tree_with(&at.parent.mount) || it.serves_host();
        ensure(!VFS.mounts_on(inode).iter().any(holds_name), EBUSY)
    }

    /// Checks that `inode` can go for good, where a directory or something else is expected.
    fn ensure_replaceable(&self, at: &Location, inode: &Inode, as_directory: bool) -> Result {
        ensure(inode.is_directory() == as_directory, if as_directory { ENOTDIR } else { EISDIR })?;
        self.ensure_removable(at, inode)?;
        if as_directory { inode.ensure_empty() } else { Ok(()) }
    }
}

impl Location {
    /// Gives this vacant name back to the file that has lost it, with no checks.
    pub fn restore(&self, inode: &Rc<Inode>) -> Result {
        add_link(self, inode)?;
        self.parent.notify_entry(IN_CREATE, 0, &self.name, inode);
        Ok(())
    }
}

/// Whether `directory` is `inode` or lies below it.
fn holds(inode: &Rc<Inode>, directory: &Rc<Inode>) -> bool {
    inode.is_directory()
        && (Rc::ptr_eq(inode, directory) || directory.ancestors().any(|it| Rc::ptr_eq(&it, inode)))
}

fn add_link(at: &Location, inode: &Rc<Inode>) -> Result {
    at.parent.directory()?.link(at, inode)?;
    inode.change(|metadata| metadata.links += 1);
    record_name(at, inode);
    Ok(())
}

/// Takes note of a name that the file system has just given to `inode`.
fn record_name(at: &Location, inode: &Inode) {
    if !inode.is_at(&at.parent, |name| **name == *at.name) {
        inode.set_place(&at.parent, &at.name.as_slice().into());
    }
    at.parent.note_entry(&at.name);
    count_subdirectory(&at.parent, inode, 1);
}

/// Records a change to `parent`, whose link count includes the `..` of each subdirectory.
fn count_subdirectory(parent: &Inode, inode: &Inode, change: i32) {
    let change = if inode.is_directory() { change } else { 0 };
    parent.change(|metadata| {
        metadata.modified = metadata.changed;
        metadata.links = metadata.links.saturating_add_signed(change).max(1);
    });
}

fn arrive(inode: &Rc<Inode>, from: &Location, to: &Location) {
    record_name(to, inode);
    inode.note_change();
    inode.change(|_| {});
    let cookie = inotify::new_cookie();
    from.parent.notify_entry(IN_MOVED_FROM, cookie, &from.name, inode);
    to.parent.notify_entry(IN_MOVED_TO, cookie, &to.name, inode);
    inode.notify_self(IN_MOVE_SELF);
}

/// Counts a name that is gone for good.
fn forget(inode: &Inode) {
    inode.note_change();
    let is_directory = inode.is_directory();
    inode.change(|metadata| {
        metadata.links = if is_directory { 0 } else { metadata.links.saturating_sub(1) }
    });
    if !is_directory {
        inode.notify_self(IN_ATTRIB);
    }
    if inode.metadata().links == 0 {
        inode.notify_self(IN_DELETE_SELF);
        inode.superblock.file_system.evict(inode);
    }
}
