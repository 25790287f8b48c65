//! Choosing files, from a context or a tree, and putting them in another tree.

mod context;
mod ignore;
mod mode;
mod selection;

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use thawbox::Result;
use thawbox::image::{Content, Kind, Node, Tree};

pub use self::context::Context;
pub use self::ignore::Ignore;
pub use self::mode::Mode;
pub use self::selection::{Selection, Wanted};
use crate::refusal;

/// As on Linux.
const MAX_LINKS: usize = 40;

/// Where files are copied from. A path has no dots, no leading slash, and no link before its end.
pub trait Files {
    /// What is at `path`, and a number that only its hard links share.
    fn node(&self, path: &Path) -> Result<Option<(Node, u128)>>;

    /// The names that a folder may have, in order.
    fn names_in(&self, folder: &Path) -> Result<Vec<OsString>>;

    /// The content of the file at `path`, if that is the host's and may change. Its node then has none.
    fn open(&self, _path: &Path) -> Result<Option<std::fs::File>> {
        Ok(None)
    }
}

impl Files for Tree {
    fn node(&self, path: &Path) -> Result<Option<(Node, u128)>> {
        Ok(self.get(path).map(|node| (node.clone(), std::ptr::from_ref(node).addr() as u128)))
    }

    fn names_in(&self, folder: &Path) -> Result<Vec<OsString>> {
        Ok(self.names(folder).into_iter().map(Into::into).collect())
    }
}

/// Where `path` leads, as under `chroot`: no link or dots lead out of `files`. It need not exist.
pub fn resolve(files: &dyn Files, path: &Path) -> Result<PathBuf> {
    let (mut real, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok(real) };
        let mut next = parts.as_path().to_owned();
        match part {
            Component::RootDir => real.clear(),
            Component::ParentDir => _ = real.pop(),
            Component::Normal(name) => match files.node(&real.join(name))? {
                Some((Node { kind: Kind::Symlink(target), .. }, _)) => {
                    (next, links) = (target.join(next), links + 1);
                }
                _ => real.push(name),
            },
            _ => {}
        }
        if links > MAX_LINKS {
            return Err(refusal(format!("the links in {path:?} form a loop")));
        }
        rest = next;
    }
}

/// Makes the folders of `path` that are missing, for `owner`. Returns them, the deepest first.
pub fn make_folders(tree: &mut Tree, path: &Path, (uid, gid): (u32, u32)) -> Result<Vec<PathBuf>> {
    let path = resolve(tree, path)?;
    let missing = path.ancestors().take_while(|it| tree.get(it).is_none());
    let missing = Vec::from_iter(missing.map(PathBuf::from));
    for folder in missing.iter().rev() {
        let mut node = Node::folder();
        (node.metadata.uid, node.metadata.gid) = (uid, gid);
        tree.insert(folder, node)?;
    }
    match tree.get(&path).is_some_and(Node::is_folder) {
        true => Ok(missing),
        false => Err(refusal(format!("/{} is a file, and not a folder", path.display()))),
    }
}

/// Reads content of any size.
pub fn reader(content: &Content) -> Result<Box<dyn Read>> {
    struct Part(std::sync::Arc<std::fs::File>, u64);

    impl Read for Part {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            self.0.read_at(into, self.1).inspect(|&len| self.1 += len as u64)
        }
    }

    Ok(match content.open()? {
        Some((file, offset)) => Box::new(Part(file, offset).take(content.len())),
        None => Box::new(io::Cursor::new(content.read(usize::MAX)?)),
    })
}
