//! Unpacks a tar among the files of a tree.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use thawbox::image::{Kind, Node, Tree};

use crate::archive::{self, Member};
use crate::layer::Layer;
use crate::limits::Quota;
use crate::stream::Stream;
use crate::{Error, Limits, Result};

/// How a tar is unpacked into a tree.
pub struct Unpacking<'a> {
    /// The tree's folder for its members.
    pub into: &'a Path,
    /// Is given each member's node first.
    pub adjust: &'a dyn Fn(&mut Node),
    /// What the tar may hold.
    pub limits: Limits,
    /// The host's folder for the nameless file that keeps its content.
    pub scratch: &'a Path,
}

impl Unpacking<'_> {
    /// Adds the members of `input`, a tar that is plain, gzip or zstd. Errors call it `what`.
    pub fn run(&self, input: impl Read, what: &str, tree: &mut Tree) -> Result<()> {
        let (quota, scratch) = (Quota::new(self.limits), self.scratch);
        let spool = tempfile::tempfile_in(scratch).map_err(Error::file("write in", scratch))?;
        let stream = Stream::decoding(input, (&spool.into(), scratch), None, &quota);
        let (stream, mut layer) =
            (stream.map_err(Error::reading(what))?, Layer::over(tree, &quota));
        let add = |path: &Path, member| {
            let path = self.place(path);
            match member {
                Member::HardLink(target) => layer.add(&path, Member::HardLink(self.place(&target))),
                // To put a folder in place of a link such as /bin would hide all that it leads to.
                Member::Node(Node { kind: Kind::Folder, .. })
                    if path == self.into || layer.has_link_to_folder(&path) =>
                {
                    quota.add_file()
                }
                Member::Node(mut node) => {
                    (self.adjust)(&mut node);
                    layer.add(&path, Member::Node(node))
                }
            }
        };
        if !archive::read(&stream, what, (&quota, scratch), add)? {
            return Err(Error::truncated(what));
        }
        stream.finish(what)
    }

    /// No dots lead out of the folder.
    fn place(&self, path: &Path) -> PathBuf {
        self.into.join(without_dots(path))
    }
}

/// `path` from a root that nothing leads out of, with no `.`, `..` or leading slash.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
    }
    plain
}
