//! Synthetic directories of fixed shape, written as tables.

use super::{Generator, Listing, Site, line, number_named, parse_number};
use crate::prelude::*;
use crate::vfs::Inode;

/// What stands at a path of a [`Tree`].
#[derive(Clone, Copy)]
pub enum Leaf {
    /// A file with this line in it.
    Line(&'static str),
    /// A file with this number in it.
    Number(u64),
    /// A file with this text in it.
    Text(fn() -> Vec<u8>),
    /// A file to which anybody can write a number.
    Setting(fn(u32) -> Result),
    /// A number that root can change, from the least to the most that it may be.
    Tunable(fn() -> &'static Cell<u64>, u64, u64),
    /// Any other text that root can change: what makes it, and what takes a new one.
    Variable(fn() -> Vec<u8>, fn(&[u8]) -> Result),
    /// The same, which anybody can open, since it depends on namespaces who may change it.
    Guarded(fn() -> Vec<u8>, fn(&[u8]) -> Result),
    Symlink(&'static str),
    /// A directory that has a table of its own.
    Table(&'static [(&'static str, Leaf)]),
    /// Any other directory.
    Listed(fn(Site) -> Rc<Inode>),
}

impl Generator for Leaf {
    fn read(&self) -> Result<Vec<u8>> {
        Ok(match *self {
            Self::Line(text) | Self::Symlink(text) => line(text.as_bytes()),
            Self::Number(number) => format!("{number}\n").into(),
            Self::Tunable(cell, ..) => format!("{}\n", cell().get()).into(),
            Self::Text(text) | Self::Variable(text, _) | Self::Guarded(text, _) => text(),
            Self::Setting(_) | Self::Table(_) | Self::Listed(_) => Vec::new(),
        })
    }

    fn write(&self, value: &[u8]) -> Result {
        match *self {
            Self::Setting(set) => set(number_named(value).ok_or(EINVAL)?),
            Self::Tunable(cell, least, most) => {
                let number = parse_number(value)?;
                ensure((least..=most).contains(&number), EINVAL).map(|()| cell().set(number))
            }
            Self::Variable(_, set) | Self::Guarded(_, set) => set(value),
            _ => Err(EINVAL),
        }
    }
}

/// A directory of fixed shape, out of a table of paths in which those of a directory are adjacent.
#[derive(Clone, Copy)]
pub struct Tree {
    leaves: &'static [(&'static str, Leaf)],
    /// How much of each path leads to this directory.
    prefix: usize,
}

impl Tree {
    pub fn new(leaves: &'static [(&'static str, Leaf)]) -> Self {
        Self { leaves, prefix: 0 }
    }

    /// Each entry's name, and the leaves at or below it.
    fn entries(self) -> impl Iterator<Item = (&'static str, &'static [(&'static str, Leaf)])> {
        let name = move |path: &'static str| path[self.prefix..].split('/').next().unwrap_or("");
        let runs = self.leaves.chunk_by(move |one, other| name(one.0) == name(other.0));
        runs.map(move |run| (name(run[0].0), run))
    }
}

impl Listing for Tree {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        let (_, leaves) = self.entries().find(|(it, _)| it.as_bytes() == name)?;
        let end = self.prefix + name.len();
        Some(match leaves[0] {
            (path, _) if path.len() > end => {
                site.directory(0o555, Self { leaves, prefix: end + 1 })
            }
            (_, Leaf::Symlink(target)) => site.symlink(target),
            (_, leaf @ (Leaf::Setting(_) | Leaf::Guarded(..))) => site.file(0o666, leaf),
            (_, Leaf::Table(leaves)) => site.directory(0o555, Self::new(leaves)),
            (_, Leaf::Listed(make)) => make(site),
            (_, leaf @ (Leaf::Tunable(..) | Leaf::Variable(..))) => site.file(0o644, leaf),
            (_, leaf) => site.file(0o444, leaf),
        })
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        (0..).zip(self.entries().map(|(name, _)| name.into())).collect()
    }
}
