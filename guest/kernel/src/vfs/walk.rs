//! Turning the text of a path into a place.

use super::{Inode, Link, Path, VFS};
use crate::prelude::*;
use crate::process::Credentials;

/// The most symbolic links that one path may pass through.
const MAX_LINKS: u32 = 40;
/// The `RESOLVE_` flags under which the start of a path is its root too.
const SCOPED: u32 = RESOLVE_BENEATH | RESOLVE_IN_ROOT;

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
    pub root: Path,
    /// Where relative paths start.
    pub start: Path,
    pub credentials: Rc<Credentials>,
    pub umask: u32,
    /// The `RESOLVE_` flags of `openat2`.
    pub restrictions: u32,
}

/// The last part of a path, which need not exist, and the directory that it is in.
pub struct Location {
    pub parent: Path,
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
        Self::at(VFS.root())
    }

    /// The same, in a tree that has nothing but `root`.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn within(root: Rc<Inode>) -> Self {
        Self::at(super::Mount::alone(root).top())
    }

    fn at(root: Path) -> Self {
        Self { start: root.clone(), root, credentials: Rc::default(), umask: 0, restrictions: 0 }
    }

    /// The inode at `path`.
    pub fn resolve(&self, path: &[u8], follow: Follow) -> Result<Rc<Inode>> {
        self.reach(path, follow).map(|found| found.inode)
    }

    /// The same, with its mount.
    pub fn reach(&self, path: &[u8], follow: Follow) -> Result<Path> {
        let found = self.peek(path, follow);
        match &found {
            Ok(found) => found.mount.note_use(),
            Err(ENOENT) => self.start.note_miss(path),
            Err(_) => {}
        }
        found
    }

    /// The same, but it does not count as a use of the mount.
    pub fn peek(&self, path: &[u8], follow: Follow) -> Result<Path> {
        Walk::new(self).resolve(&self.start, path, follow)
    }

    /// Resolves all of `path` but its last part.
    pub fn locate(&self, path: &[u8]) -> Result<Location> {
        Walk::new(self).locate(&self.start, path)
    }

    /// Like [`locate`](Self::locate), but goes on through symbolic links at the end, so that a
    /// link to nothing gives the place of its target.
    pub fn locate_target(&self, path: &[u8]) -> Result<Location> {
        let mut walk = Walk::new(self);
        let mut location = walk.locate(&self.start, path)?;
        loop {
            let Ok(link) = walk.step(&location.parent, &location.name) else { return Ok(location) };
            let Ok(Link::Path(target)) = link.ops().follow_link() else { return Ok(location) };
            walk.count_link(&link)?;
            location = walk.locate(&location.parent, target)?;
        }
    }

    /// The inode at `location`, without following it.
    pub fn find(&self, location: &Location) -> Result<Rc<Inode>> {
        Walk::new(self).step(&location.parent, &location.name).map(|found| found.inode)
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

    fn forbids(&self, flags: u32) -> bool {
        self.caller.restrictions & flags != 0
    }

    fn root(&self) -> &'a Path {
        if self.forbids(SCOPED) { &self.caller.start } else { &self.caller.root }
    }

    fn resolve(&mut self, start: &Path, path: &[u8], follow: Follow) -> Result<Path> {
        let (mut found, name) = self.reach_parent(start, path)?;
        let names_directory = path.ends_with(b"/");
        self.advance(&mut found, name, if names_directory { Follow::Yes } else { follow })?;
        ensure(found.is_directory() || !names_directory, ENOTDIR).map(|()| found)
    }

    fn locate(&mut self, start: &Path, path: &[u8]) -> Result<Location> {
        let (parent, name) = self.reach_parent(start, path)?;
        parent.mount.note_use();
        Ok(Location { parent, name: name.to_vec(), names_directory: path.ends_with(b"/") })
    }

    fn reach_parent<'p>(&mut self, start: &Path, path: &'p [u8]) -> Result<(Path, &'p [u8])> {
        let mut directory = start;
        if *path.first().ok_or(ENOENT)? == b'/' {
            ensure(!self.forbids(RESOLVE_BENEATH), EXDEV)?;
            directory = self.root();
            if self.links_left < MAX_LINKS {
                self.ensure_may_cross(start, directory)?;
            }
        }
        let mut directory = directory.clone();
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
        while let Some(name) = names.next() {
            ensure(directory.is_directory(), ENOTDIR)?;
            directory.ensure_permitted(&self.caller.credentials, X_OK)?;
            if names.peek().is_none() {
                return Ok((directory, name));
            }
            self.advance(&mut directory, name, Follow::Yes)?;
        }
        Ok((directory, b""))
    }

    /// What `name` stands for in `directory`, without following it.
    fn step(&mut self, directory: &Path, name: &[u8]) -> Result<Path> {
        let mut at = directory.clone();
        self.advance(&mut at, name, Follow::No).map(|()| at)
    }

    /// Moves `at` from a directory to what `name` stands for there.
    #[inline]
    fn advance(&mut self, at: &mut Path, name: &[u8], follow: Follow) -> Result {
        let is_followed = |it: &Inode| it.kind() == S_IFLNK && follow == Follow::Yes;
        let next = match name {
            b"" | b"." => return Ok(()),
            b".." => self.climb(at)?,
            _ => {
                let inode = at.child(name)?;
                // Nearly every step is one of these, and need not touch the mount's count.
                if !is_followed(&inode) && at.mount.child_at(&inode).is_none() {
                    at.inode = inode;
                    return Ok(());
                }
                Path { inode, mount: at.mount.clone() }.topmost()
            }
        };
        self.ensure_may_cross(at, &next)?;
        *at = if is_followed(&next) { self.follow_link(at, &next)? } else { next };
        Ok(())
    }

    fn climb(&self, directory: &Path) -> Result<Path> {
        ensure(!(self.forbids(RESOLVE_BENEATH) && directory.is(self.root())), EXDEV)?;
        directory.up(self.root())
    }

    fn ensure_may_cross(&self, from: &Path, to: &Path) -> Result {
        ensure(!self.forbids(RESOLVE_NO_XDEV) || Rc::ptr_eq(&from.mount, &to.mount), EXDEV)
    }

    fn count_link(&mut self, link: &Path) -> Result {
        ensure(!self.forbids(RESOLVE_NO_SYMLINKS) && !link.mount.has(MS_NOSYMFOLLOW), ELOOP)?;
        self.links_left = self.links_left.checked_sub(1).ok_or(ELOOP)?;
        Ok(())
    }

    fn follow_link(&mut self, parent: &Path, link: &Path) -> Result<Path> {
        self.count_link(link)?;
        match link.ops().follow_link()? {
            Link::Path(target) => {
                link.note_look();
                self.resolve(parent, target, Follow::Yes)
            }
            Link::Magic(target) => {
                ensure(!self.forbids(RESOLVE_NO_MAGICLINKS), ELOOP)?;
                ensure(!self.forbids(SCOPED), EXDEV)?;
                self.ensure_may_cross(link, &target).map(|()| target)
            }
        }
    }
}
