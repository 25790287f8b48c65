//! A file tree in memory.
//!
//! Paths start at the tree's root, with or without a leading slash, and are resolved as Linux does
//! under `chroot`: links among the folders are followed, and nothing leads out of the tree. No
//! operation recurses, so a tree may be of any depth.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::{Error, Kind, Node, Result};

const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4095;

/// How many symbolic links one path may lead through, as on Linux.
pub(crate) const MAX_LINKS: usize = 40;

/// A node's index in its tree.
pub(crate) type Id = usize;

/// The index of the root folder.
pub(crate) const ROOT: Id = 0;

/// The files that make up an image.
#[derive(Clone, Debug)]
pub struct Tree {
    /// Removed nodes keep their slots; only what the root leads to counts.
    slots: Vec<Slot>,
}

#[derive(Clone, Debug)]
struct Slot {
    node: Node,
    children: BTreeMap<OsString, Id>,
}

/// A path without links or dots: each name, with its node unless it is missing.
type Walk = Vec<(OsString, Option<Id>)>;

#[derive(Clone, Copy, PartialEq)]
enum LastLink {
    Follow,
    Keep,
}

impl Default for Tree {
    fn default() -> Self {
        Self::new()
    }
}

impl Tree {
    /// A tree with only its root folder.
    pub fn new() -> Self {
        Self { slots: vec![Slot { node: Node::folder(), children: BTreeMap::new() }] }
    }

    /// Puts `node` at `path`, making the folders above it. It replaces what was there, except that
    /// a folder put over a folder keeps the content.
    pub fn insert(&mut self, path: impl AsRef<Path>, node: Node) -> Result<()> {
        let path = path.as_ref();
        let refuse = |reason| Error::Path { path: path.to_owned(), reason };
        check(&node).map_err(refuse)?;
        let walked = self.walk_to(path, LastLink::Keep).map_err(refuse)?;
        match end_of(&walked) {
            Some(id) if node.is_folder() && self.node(id).is_folder() => self.slots[id].node = node,
            _ => {
                let id = self.allocate(node);
                self.attach(walked, id).map_err(refuse)?;
            }
        }
        Ok(())
    }

    /// Makes `path` a further name for the file at `existing`.
    pub fn hard_link(&mut self, existing: impl AsRef<Path>, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let refuse = |reason| Error::Path { path: path.to_owned(), reason };
        let id = self.find(existing.as_ref(), LastLink::Keep);
        let id = id.ok_or_else(|| refuse("it is a hard link to a file that is missing"))?;
        if self.node(id).is_folder() {
            return Err(refuse("it is a hard link to a folder"));
        }
        let walked = self.walk_to(path, LastLink::Keep).map_err(refuse)?;
        self.attach(walked, id).map_err(refuse)
    }

    /// Removes a name, and all below it. Returns whether it was there. The root stays.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> bool {
        let Ok(mut walked) = self.walk_to(path.as_ref(), LastLink::Keep) else { return false };
        let (Some((name, _)), Some(folder)) = (walked.pop(), end_of(&walked)) else { return false };
        self.slots[folder].children.remove(&name).is_some()
    }

    /// The node at `path`, which may be a symbolic link.
    pub fn get(&self, path: impl AsRef<Path>) -> Option<&Node> {
        self.find(path.as_ref(), LastLink::Keep).map(|id| self.node(id))
    }

    /// The node that `path` leads to, through a final symbolic link too.
    pub fn follow(&self, path: impl AsRef<Path>) -> Option<&Node> {
        self.find(path.as_ref(), LastLink::Follow).map(|id| self.node(id))
    }

    /// The absolute form of `path` with no dots, and no link but for its last name. That need not
    /// exist.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        let refuse = |reason| Error::Path { path: path.to_owned(), reason };
        let mut resolved = PathBuf::from("/");
        resolved.extend(self.walk_to(path, LastLink::Keep).map_err(refuse)?.iter().map(|it| &it.0));
        Ok(resolved)
    }

    /// The names in the folder that `path` leads to, in byte order.
    pub fn names(&self, path: impl AsRef<Path>) -> Vec<&OsStr> {
        let folder = self.find(path.as_ref(), LastLink::Follow);
        folder.into_iter().flat_map(|id| self.children(id)).map(|(name, _)| name).collect()
    }

    /// What `path` leads to and everything below it, each folder before its content.
    pub fn walk(&self, path: impl AsRef<Path>) -> impl Iterator<Item = (PathBuf, &Node)> {
        let start = self.find(path.as_ref(), LastLink::Follow);
        let mut pending = Vec::from_iter(start.map(|id| (path.as_ref().to_owned(), id)));
        std::iter::from_fn(move || {
            let (path, id) = pending.pop()?;
            pending.extend(self.children(id).rev().map(|(name, child)| (path.join(name), child)));
            Some((path, self.node(id)))
        })
    }

    pub(crate) fn node(&self, id: Id) -> &Node {
        &self.slots[id].node
    }

    pub(crate) fn children(&self, id: Id) -> impl DoubleEndedIterator<Item = (&OsStr, Id)> {
        self.slots[id].children.iter().map(|(name, &id)| (name.as_os_str(), id))
    }

    /// Adds a node that has no name yet.
    pub(crate) fn allocate(&mut self, node: Node) -> Id {
        self.slots.push(Slot { node, children: BTreeMap::new() });
        self.slots.len() - 1
    }

    /// Names a node in a folder. The caller sees to it that a folder gets only one name.
    pub(crate) fn link(&mut self, folder: Id, name: OsString, id: Id) {
        self.slots[folder].children.insert(name, id);
    }

    fn find(&self, path: &Path, last: LastLink) -> Option<Id> {
        end_of(&self.walk_to(path, last).ok()?)
    }

    fn attach(&mut self, mut walked: Walk, id: Id) -> Result<(), &'static str> {
        let (name, _) = walked.pop().ok_or("the root must be a folder")?;
        let mut folder = ROOT;
        for (name, existing) in walked {
            let next = existing.unwrap_or_else(|| self.allocate(Node::folder()));
            self.link(folder, name, next);
            folder = next;
        }
        self.link(folder, name, id);
        Ok(())
    }

    fn walk_to(&self, path: &Path, last: LastLink) -> Result<Walk, &'static str> {
        if path.as_os_str().len() > MAX_PATH {
            return Err("the path is longer than 4095 bytes");
        }
        let mut walked = Walk::new();
        let mut pending: Vec<Component> = path.components().rev().collect();
        let mut links = 0;
        while let Some(component) = pending.pop() {
            match component {
                Component::RootDir => walked.clear(),
                Component::ParentDir => drop(walked.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    check_name(name.as_bytes())?;
                    let id =
                        end_of(&walked).and_then(|at| self.slots[at].children.get(name).copied());
                    let more = !pending.is_empty();
                    match id.map(|id| &self.node(id).kind) {
                        Some(Kind::Symlink(target)) if more || last == LastLink::Follow => {
                            links += 1;
                            if links > MAX_LINKS {
                                return Err("its symbolic links form a loop");
                            }
                            pending.extend(target.components().rev());
                        }
                        Some(kind) if more && !matches!(kind, Kind::Folder) => {
                            return Err("a file stands where it needs a folder");
                        }
                        _ => walked.push((name.to_owned(), id)),
                    }
                }
            }
        }
        Ok(walked)
    }
}

fn end_of(walked: &Walk) -> Option<Id> {
    walked.last().map_or(Some(ROOT), |&(_, id)| id)
}

pub(crate) fn check_name(name: &[u8]) -> Result<(), &'static str> {
    if name.len() > MAX_NAME {
        Err("a name is longer than 255 bytes")
    } else if name.is_empty() || name.contains(&0) || name.contains(&b'/') {
        Err("a name is empty, or holds a NUL byte or a slash")
    } else {
        Ok(())
    }
}

/// Refuses a node that Linux could not hold.
pub(crate) fn check(node: &Node) -> Result<(), &'static str> {
    if node.metadata.mode > 0o7777 || node.metadata.modified.nanoseconds >= 1_000_000_000 {
        return Err("its mode or time is out of range");
    }
    crate::erofs::attributes::encode(&node.attributes)?;
    match &node.kind {
        Kind::Symlink(target) => {
            let target = target.as_os_str().as_bytes();
            let valid = (1..=MAX_PATH).contains(&target.len()) && !target.contains(&0);
            valid.then_some(()).ok_or("a link's target must be 1 to 4095 bytes, none of them NUL")
        }
        Kind::CharDevice(device) | Kind::BlockDevice(device) => {
            let valid = device.major < 1 << 12 && device.minor < 1 << 20;
            valid.then_some(()).ok_or("its device number is out of range")
        }
        Kind::Folder | Kind::File(_) | Kind::Fifo => Ok(()),
    }
}
