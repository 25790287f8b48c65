//! Applies one layer's members to the tree of the layers below it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use thawbox::image::{Node, Tree};

use crate::archive::Member;
use crate::limits::Quota;
use crate::{Error, Result};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// AUFS kept its own books under such names, and old layers have them.
const RESERVED: &[u8] = b".wh..wh.";

pub struct Layer<'a> {
    tree: &'a mut Tree,
    quota: &'a Quota,
    /// What this layer has put in, and the folders above that. A whiteout hides only what is older,
    /// wherever in the layer it stands.
    own: HashSet<PathBuf>,
}

impl<'a> Layer<'a> {
    pub fn over(tree: &'a mut Tree, quota: &'a Quota) -> Self {
        Self { tree, quota, own: HashSet::from(["/".into()]) }
    }

    /// Adds a member, or does what it says if it is a whiteout.
    pub fn apply(&mut self, path: &Path, member: Member) -> Result<()> {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let folder = Path::new("/").join(path.parent().unwrap_or(path));
        let is_reserved = |name: &OsStr| name.as_bytes().starts_with(RESERVED);
        match name.strip_prefix(WHITEOUT) {
            _ if name == OPAQUE => {
                let marker = self.tree.resolve(path);
                marker.iter().flat_map(|it| it.parent()).for_each(|it| self.hide_below(it));
            }
            _ if path.iter().any(is_reserved) => {}
            Some(b"" | b"." | b"..") => {
                return Err(Error::damaged("a layer", format!("{path:?} hides no file")));
            }
            Some(hidden) => match self.tree.resolve(folder.join(OsStr::from_bytes(hidden))) {
                Ok(hidden) if self.own.contains(&hidden) => self.hide_below(&hidden),
                Ok(hidden) => _ = self.tree.remove(hidden),
                // Its folder has been replaced by a file, so it is gone already.
                Err(_) => {}
            },
            None => return self.add(path, member),
        }
        self.quota.add_file()
    }

    /// Adds a member, whatever its name.
    pub fn add(&mut self, path: &Path, member: Member) -> Result<()> {
        let path = self.tree.resolve(path)?;
        self.quota.add_file()?;
        for ancestor in path.ancestors() {
            if self.own.contains(ancestor) {
                break;
            }
            // A path can make two thousand folders on its way.
            if ancestor != path && self.tree.get(ancestor).is_none() {
                self.quota.add_file()?;
            }
            self.quota.add_text(ancestor)?;
            self.own.insert(ancestor.into());
        }
        Ok(match member {
            Member::Node(node) => self.tree.insert(path, node),
            Member::HardLink(target) => self.tree.hard_link(target, path),
        }?)
    }

    pub fn has_link_to_folder(&self, path: &Path) -> bool {
        self.tree.get(path).is_some_and(|it| !it.is_folder())
            && self.tree.follow(path).is_some_and(Node::is_folder)
    }

    fn hide_below(&mut self, folder: &Path) {
        let mut pending = vec![folder.to_owned()];
        while let Some(folder) = pending.pop() {
            if !self.tree.get(&folder).is_some_and(Node::is_folder) {
                continue;
            }
            for path in Vec::from_iter(self.tree.names(&folder).iter().map(|it| folder.join(it))) {
                match self.own.contains(&path) {
                    true => pending.push(path),
                    false => _ = self.tree.remove(path),
                }
            }
        }
    }
}
