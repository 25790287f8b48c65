//! Turning paths into inodes.

use super::{Inode, Link, VFS};
use crate::prelude::*;
use crate::process::Credentials;

/// The most symbolic links that one path may pass through.
const MAX_LINKS: u32 = 40;

/// Whether a symbolic link at the end of a path is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follow {
    Yes,
    No,
}

impl Follow {
    pub fn unless(condition: bool) -> Self {
        if condition { Self::No } else { Self::Yes }
    }
}

/// On whose behalf the file system is used.
#[derive(Clone)]
pub struct Caller {
    pub root: Rc<Inode>,
    /// Where relative paths start.
    pub start: Rc<Inode>,
    pub credentials: Rc<Credentials>,
    pub umask: u32,
}

/// The last part of a path, which need not exist, and the directory that it is in.
pub struct Location {
    pub parent: Rc<Inode>,
    /// Empty if the path is the root.
    pub name: Vec<u8>,
    /// Whether the path ended with a slash.
    pub names_directory: bool,
}

impl Location {
    /// Whether the name is one that an entry can have.
    pub fn is_ordinary(&self) -> bool {
        !matches!(&*self.name, b"" | b"." | b"..")
    }
}

impl Caller {
    /// The kernel itself, working from the root.
    pub fn kernel() -> Self {
        Self { root: VFS.root(), start: VFS.root(), credentials: Rc::default(), umask: 0 }
    }

    /// The inode at `path`.
    pub fn resolve(&self, path: &[u8], follow: Follow) -> Result<Rc<Inode>> {
        let found = Walk::new(self).resolve(&self.start, path, follow);
        if matches!(found, Err(ENOENT)) {
            self.start.note_miss(path);
        }
        found
    }

    /// Resolves all of `path` but its last part.
    pub fn locate(&self, path: &[u8]) -> Result<Location> {
        let (parent, name) = Walk::new(self).reach_parent(&self.start, path)?;
        Ok(Location { parent, name: name.to_vec(), names_directory: path.ends_with(b"/") })
    }

    /// Like [`locate`](Self::locate), but goes on through symbolic links at the end, so that a
    /// link to nothing gives the place of its target.
    pub fn locate_target(&self, path: &[u8]) -> Result<Location> {
        let mut location = self.locate(path)?;
        for _ in 0..MAX_LINKS {
            let link = self.find(&location).ok();
            let Some(Ok(Link::Path(target))) = link.as_ref().map(|link| link.ops().follow_link())
            else {
                return Ok(location);
            };
            location = Self { start: location.parent, ..self.clone() }.locate(target)?;
        }
        Err(ELOOP)
    }

    /// The inode at `location`, without following it.
    pub fn find(&self, location: &Location) -> Result<Rc<Inode>> {
        self.step(&location.parent, &location.name)
    }

    fn step(&self, directory: &Rc<Inode>, name: &[u8]) -> Result<Rc<Inode>> {
        match name {
            b".." if !Rc::ptr_eq(directory, &self.root) => {
                Ok(directory.ancestors().next().unwrap_or(directory.clone()))
            }
            b"" | b"." | b".." => Ok(directory.clone()),
            _ => directory.child(name),
        }
    }
}

struct Walk<'a> {
    caller: &'a Caller,
    links_left: u32,
}

impl<'a> Walk<'a> {
    fn new(caller: &'a Caller) -> Self {
        Self { caller, links_left: MAX_LINKS }
    }

    fn resolve(&mut self, start: &Rc<Inode>, path: &[u8], follow: Follow) -> Result<Rc<Inode>> {
        let (parent, name) = self.reach_parent(start, path)?;
        let mut inode = self.caller.step(&parent, name)?;
        let names_directory = path.ends_with(b"/");
        if follow == Follow::Yes || names_directory {
            inode = self.follow(&parent, inode)?;
        }
        ensure(inode.is_directory() || !names_directory, ENOTDIR).map(|()| inode)
    }

    fn reach_parent<'p>(
        &mut self,
        start: &Rc<Inode>,
        path: &'p [u8],
    ) -> Result<(Rc<Inode>, &'p [u8])> {
        let mut directory =
            if *path.first().ok_or(ENOENT)? == b'/' { &self.caller.root } else { start }.clone();
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
        while let Some(name) = names.next() {
            ensure(directory.is_directory(), ENOTDIR)?;
            directory.ensure_permitted(&self.caller.credentials, X_OK)?;
            if names.peek().is_none() {
                return Ok((directory, name));
            }
            directory = self.follow(&directory, self.caller.step(&directory, name)?)?;
        }
        Ok((directory, b""))
    }

    fn follow(&mut self, parent: &Rc<Inode>, inode: Rc<Inode>) -> Result<Rc<Inode>> {
        if inode.kind() != S_IFLNK {
            return Ok(inode);
        }
        match inode.ops().follow_link()? {
            Link::Path(target) => {
                self.links_left = self.links_left.checked_sub(1).ok_or(ELOOP)?;
                inode.note_look();
                self.resolve(parent, target, Follow::Yes)
            }
            Link::Inode(target) => Ok(target),
        }
    }
}
