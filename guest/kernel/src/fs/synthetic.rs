//! What `/proc` and `/sys` are made of: inodes that exist only from a lookup to their last use.
//!
//! Nothing is kept between lookups, so a sandbox that never looks pays nothing.

use super::{Body, Inode, Listing, Volume};
use crate::prelude::*;

/// A file whose content is made when it is read from its start.
pub trait Generator {
    fn read(&self) -> Result<Vec<u8>>;

    /// Takes a new value, which has lost its final newline.
    fn write(&self, _value: &[u8]) -> Result {
        Err(EINVAL)
    }
}

impl<F: Fn() -> Result<Vec<u8>>> Generator for F {
    fn read(&self) -> Result<Vec<u8>> {
        self()
    }
}

/// A place in a synthetic file system: the number and the owner of the inode that is made there.
#[derive(Clone, Copy)]
pub struct Site {
    volume: Volume,
    number: u64,
    pub owner: (u32, u32),
}

impl Site {
    pub fn top(volume: Volume) -> Self {
        Self { volume, number: 1, owner: (0, 0) }
    }

    /// The site of the entry `name`. Its number is an FNV hash of its path, so it is the same at
    /// every lookup, and is short enough for a JavaScript number.
    pub fn below(self, name: &[u8]) -> Self {
        let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self { number: b"/".iter().chain(name).fold(self.number, mix) % (1 << 53), ..self }
    }

    pub fn inode(self, mode: u32, body: Body) -> Rc<Inode> {
        let inode = Inode::numbered(self.number, self.volume, mode, body);
        inode.change(|metadata| {
            (metadata.uid, metadata.gid) = self.owner;
            // To `find`, two links would promise that a directory has no subdirectories.
            metadata.links = 1;
        });
        inode
    }

    pub fn directory(self, permissions: u32, listing: impl Listing + 'static) -> Rc<Inode> {
        self.inode(S_IFDIR | permissions, Body::Listing(Box::new(listing)))
    }

    pub fn file(self, permissions: u32, generator: impl Generator + 'static) -> Rc<Inode> {
        self.inode(S_IFREG | permissions, Body::Generated(Box::new(generator)))
    }

    pub fn symlink(self, target: &str) -> Rc<Inode> {
        self.inode(S_IFLNK | 0o777, Body::Symlink(target.as_bytes().into()))
    }
}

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
    Symlink(&'static str),
}

impl Generator for Leaf {
    fn read(&self) -> Result<Vec<u8>> {
        Ok(match *self {
            Self::Line(text) | Self::Symlink(text) => line(text.as_bytes()),
            Self::Number(number) => format!("{number}\n").into(),
            Self::Text(text) => text(),
            Self::Setting(_) => Vec::new(),
        })
    }

    fn write(&self, value: &[u8]) -> Result {
        let Self::Setting(set) = self else { return Err(EINVAL) };
        set(number_named(value).ok_or(EINVAL)?)
    }
}

/// `text` and a newline.
pub fn line(text: &[u8]) -> Vec<u8> {
    [text, b"\n"].concat()
}

/// The number that `name` spells in the one way that a listing would.
pub fn number_named(name: &[u8]) -> Option<u32> {
    let is_plain = matches!(name, b"0" | [b'1'..=b'9', ..]);
    str::from_utf8(name).ok().filter(|_| is_plain)?.parse().ok()
}

/// The entries of a directory that are named by numbers, placed from position `first` on.
pub fn numbered_names(first: u64, numbers: Vec<u32>) -> Vec<(u64, Vec<u8>)> {
    numbers.into_iter().map(|it| (first + u64::from(it), format!("{it}").into())).collect()
}

/// A directory of fixed shape, out of a table of paths in which those of a directory are adjacent.
#[derive(Clone, Copy)]
pub struct Tree {
    pub site: Site,
    leaves: &'static [(&'static str, Leaf)],
    /// How much of each path leads to this directory.
    prefix: usize,
}

impl Tree {
    pub fn new(site: Site, leaves: &'static [(&'static str, Leaf)]) -> Self {
        Self { site, leaves, prefix: 0 }
    }

    /// Each entry's name, and the leaves at or below it.
    fn entries(self) -> impl Iterator<Item = (&'static str, &'static [(&'static str, Leaf)])> {
        let name = move |path: &'static str| path[self.prefix..].split('/').next().unwrap_or("");
        let runs = self.leaves.chunk_by(move |one, other| name(one.0) == name(other.0));
        runs.map(move |run| (name(run[0].0), run))
    }
}

impl Listing for Tree {
    fn find(&self, name: &[u8]) -> Option<Rc<Inode>> {
        let (_, leaves) = self.entries().find(|(it, _)| it.as_bytes() == name)?;
        let (site, end) = (self.site.below(name), self.prefix + name.len());
        Some(match leaves[0] {
            (path, _) if path.len() > end => {
                site.directory(0o555, Self { site, leaves, prefix: end + 1 })
            }
            (_, Leaf::Symlink(target)) => site.symlink(target),
            (_, leaf @ Leaf::Setting(_)) => site.file(0o666, leaf),
            (_, leaf) => site.file(0o444, leaf),
        })
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        (0..).zip(self.entries().map(|(name, _)| name.into())).collect()
    }
}
