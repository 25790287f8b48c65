//! `RUN --mount`, for all but secrets.
//!
//! The guest mounts nothing. What the command is to see is put in the image that it runs on, and
//! afterwards what was hidden is put back.

use std::path::{Path, PathBuf};

use serde::Serialize;
use thawbox::image::{Kind, Node, Tree};
use thawbox::{Result, StepKey};

use super::{Builder, key};
use crate::files::{Selection, make_folders, resolve};
use crate::refusal;

/// `F` stands for the files of a bind mount.
#[derive(Clone, Debug, Serialize)]
pub struct Mount<F> {
    /// An absolute path.
    pub target: String,
    pub content: Mounted<F>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Mounted<F> {
    Bind(F),
    /// A folder that is kept from one command and build to the next.
    Cache {
        id: String,
        owner: (u32, u32),
        mode: u16,
    },
    Tmpfs,
}

/// A mount that is in a tree.
pub struct Placed {
    path: PathBuf,
    /// What was at the path, under [`ASIDE`].
    hidden: Tree,
    /// The folders that were made on the way to it, the deepest first.
    made: Vec<PathBuf>,
    cache: Option<StepKey>,
}

/// Where a tree holds one file or folder by itself.
const ASIDE: &str = "/content";

impl<F> Mount<F> {
    pub fn try_map<'a, G>(&'a self, map: impl FnOnce(&'a F) -> Result<G>) -> Result<Mount<G>> {
        let content = match &self.content {
            Mounted::Bind(files) => Mounted::Bind(map(files)?),
            Mounted::Cache { id, owner, mode } => {
                Mounted::Cache { id: id.clone(), owner: *owner, mode: *mode }
            }
            Mounted::Tmpfs => Mounted::Tmpfs,
        };
        Ok(Mount { target: self.target.clone(), content })
    }
}

impl Builder<'_> {
    pub(super) fn mount(&self, tree: &mut Tree, mount: &Mount<Selection>) -> Result<Placed> {
        let path = Path::new("/").join(resolve(tree, mount.target.as_ref())?);
        let above = path.parent().ok_or_else(|| refusal("nothing can be mounted over /"))?;
        let made = make_folders(tree, above, (0, 0))?;
        let (hidden, mut cache) = (take(tree, &path)?, None);
        match &mount.content {
            Mounted::Bind(selection) => put(selection, tree, &path)?,
            Mounted::Tmpfs => tree.insert(&path, Node::new(Kind::Folder, 0o1777))?,
            Mounted::Cache { id, owner, mode } => {
                let key = *cache.insert(key(("cache", id, owner, mode)));
                let is_wanted = !self.options.ignores_cache || self.own_caches.contains(&key);
                let mut folder = Node::new(Kind::Folder, *mode);
                (folder.metadata.uid, folder.metadata.gid) = *owner;
                tree.insert(&path, folder)?;
                if let Some(kept) = self.store.step(&key).filter(|_| is_wanted) {
                    graft(&kept.tree()?, ASIDE.as_ref(), tree, &path)?;
                }
            }
        }
        Ok(Placed { path, hidden, made, cache })
    }

    pub(super) fn unmount(&mut self, tree: &mut Tree, placed: Placed) -> Result<()> {
        let content = take(tree, &placed.path)?;
        if let Some(key) = placed.cache.filter(|_| content.get(ASIDE).is_some_and(Node::is_folder))
        {
            self.keep(Some(&key), &content, String::new())?;
            self.own_caches.insert(key);
        }
        graft(&placed.hidden, ASIDE.as_ref(), tree, &placed.path)?;
        remove_empty(tree, &placed.made);
        Ok(())
    }
}

/// Removes those of `folders` that hold nothing, in order.
pub fn remove_empty(tree: &mut Tree, folders: &[PathBuf]) {
    for folder in folders {
        if tree.get(folder).is_some_and(Node::is_folder) && tree.names(folder).is_empty() {
            tree.remove(folder);
        }
    }
}

/// Moves what is at `path` to a tree of its own.
fn take(tree: &mut Tree, path: &Path) -> Result<Tree> {
    let mut aside = Tree::new();
    graft(tree, path, &mut aside, ASIDE.as_ref())?;
    tree.remove(path);
    Ok(aside)
}

fn graft(from: &Tree, path: &Path, tree: &mut Tree, place: &Path) -> Result<()> {
    from.get(path).map_or(Ok(()), |_| put(&Selection::of(from, path)?, tree, place))
}

fn put(selection: &Selection, tree: &mut Tree, place: &Path) -> Result<()> {
    selection.sources.iter().try_for_each(|source| source.put(tree, place, (0, 0), &|_| {}))
}
