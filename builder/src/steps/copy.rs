//! A step that adds files.

use std::path::{Path, PathBuf};

use serde::Serialize;
use thawbox::image::{Node, Spool, Tree};
use thawbox::{Result, Step};
use thawbox_containers::{Account, Unpacking};

use super::{Builder, key, unpack};
use crate::files::{Mode, Selection, make_folders, resolve};
use crate::refusal;

/// Where a copy goes, and what becomes of its files.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Destination {
    /// An absolute path. A folder's content goes into it, and so does a file if it ends in a slash
    /// or is a folder already.
    pub path: String,
    /// `USER[:GROUP]`, in place of the files' own.
    pub owner: Option<String>,
    /// In place of the files' own, or on top of it.
    pub mode: Option<Mode>,
    /// A source that is a tar is unpacked.
    pub unpacks: bool,
    /// Each source goes below the path by its whole name, even if it is a folder.
    pub keeps_parents: bool,
}

impl Builder<'_> {
    /// Adds `selection` to `files`.
    pub fn copy(
        &mut self,
        files: &Step,
        mut selection: Selection,
        to: &Destination,
    ) -> Result<Step> {
        let key = |it: &Selection| it.digest().map(|digest| key(("copy", files.id(), digest, to)));
        if let Some(step) = self.find(&key(&selection)?) {
            return Ok(step);
        }
        selection.settle(&mut Spool::new(self.scratch_file()?), self.options.limits.bytes)?;
        let tree = self.put(files, &selection, to)?;
        self.keep(Some(&key(&selection)?), &tree, String::new())
    }

    pub(super) fn put(
        &self,
        files: &Step,
        selection: &Selection,
        to: &Destination,
    ) -> Result<Tree> {
        let mut tree = files.tree()?;
        let owner = to.owner.as_deref().map(|text| owner(&tree, text)).transpose()?;
        let adjust = &|node: &mut Node| {
            (node.metadata.uid, node.metadata.gid) =
                owner.unwrap_or((node.metadata.uid, node.metadata.gid));
            to.mode.iter().for_each(|mode| mode.apply(node));
        };
        let owner = owner.unwrap_or_default();
        let path = Path::new("/").join(resolve(&tree, to.path.as_ref())?);
        let mut has_single_file = false;
        for source in &selection.sources {
            let content = source.node().content().filter(|_| to.unpacks);
            if let Some(tar) = content.map(unpack::open_tar).transpose()?.flatten() {
                make_folders(&mut tree, &path, owner)?;
                let (limits, scratch) = (self.options.limits, self.store.path());
                let what = format!("{:?}", source.name);
                Unpacking { into: &path, adjust, limits, scratch }.run(tar, &what, &mut tree)?;
                continue;
            }
            let is_folder = to.path.ends_with('/') || tree.get(&path).is_some_and(Node::is_folder);
            let is_inside = to.keeps_parents || is_folder && !source.node().is_folder();
            if has_single_file {
                let what = format!("several files cannot all become {0}; write {0}/", to.path);
                return Err(refusal(what));
            }
            has_single_file = !is_inside && !source.node().is_folder();
            let place = if is_inside { path.join(&source.name) } else { path.clone() };
            source.put(&mut tree, &PathBuf::from_iter(&place), owner, adjust)?;
        }
        Ok(tree)
    }
}

/// As in Docker, a number by itself is the group's too.
fn owner(tree: &Tree, text: &str) -> Result<(u32, u32)> {
    match text.parse() {
        Ok(id) => Ok((id, id)),
        Err(_) => Ok(Account::find(tree, text).map(|it| (it.uid, it.gid))?),
    }
}
