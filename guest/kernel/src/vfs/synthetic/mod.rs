//! What `/proc` and `/sys` are made of: inodes that exist only from a lookup to their last use.
//!
//! Nothing is kept between lookups, so a sandbox that never looks pays nothing.

mod tree;

pub use tree::{Leaf, Tree};

use super::{Directory, DirectoryEntry, FileOps, Inode, InodeOps, Metadata, Superblock, Symlink};
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::time::Timespec;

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

/// A read-only directory whose entries are made when asked for.
pub trait Listing {
    /// Makes the inode of `name`, whose site is `site`.
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>>;

    /// The names, each with a position that rises and that it keeps while it exists.
    fn names(&self) -> Vec<(u64, Vec<u8>)>;

    /// How many of them are directories, where programs read that from the count of links.
    fn subdirectories(&self) -> Option<u32> {
        None
    }
}

/// A place in a synthetic file system: the number and the owner of the inode that is made there.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    superblock: &'a Rc<Superblock>,
    number: u64,
    pub owner: (u32, u32),
}

impl<'a> Site<'a> {
    pub fn root(superblock: &'a Rc<Superblock>) -> Self {
        Self { superblock, number: 1, owner: (0, 0) }
    }

    /// The site of the entry `name`. Its number is an FNV hash of its path, so it is the same at
    /// every lookup, and is short enough for a JavaScript number.
    fn below(self, name: &[u8]) -> Self {
        let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self { number: b"/".iter().chain(name).fold(self.number, mix) % (1 << 53), ..self }
    }

    pub fn inode(self, mode: u32, ops: impl InodeOps) -> Rc<Inode> {
        let (uid, gid) = self.owner;
        // To `find`, two links would promise that a directory has no subdirectories.
        let metadata = Metadata { uid, gid, links: 1, ..Metadata::new(mode, Timespec::now()) };
        Inode::new(self.superblock, self.number, metadata, Box::new(ops))
    }

    pub fn directory(self, permissions: u32, listing: impl Listing + 'static) -> Rc<Inode> {
        self.inode(S_IFDIR | permissions, Listed { listing: Box::new(listing), owner: self.owner })
    }

    pub fn file(self, permissions: u32, generator: impl Generator + 'static) -> Rc<Inode> {
        self.inode(S_IFREG | permissions, Generated(Rc::new(generator)))
    }

    pub fn symlink(self, target: &str) -> Rc<Inode> {
        self.inode(S_IFLNK | 0o777, Symlink(target.as_bytes().into()))
    }
}

struct Listed {
    listing: Box<dyn Listing>,
    owner: (u32, u32),
}

impl Listed {
    fn find(&self, directory: &Inode, name: &[u8]) -> Option<Rc<Inode>> {
        let site =
            Site { superblock: &directory.superblock, number: directory.number, owner: self.owner };
        self.listing.find(site.below(name), name)
    }
}

impl InodeOps for Listed {
    fn as_directory(&self) -> Option<&dyn Directory> {
        Some(self)
    }

    fn refresh(&self, inode: &Inode) {
        if let Some(count) = self.listing.subdirectories() {
            inode.change(|metadata| metadata.links = 2 + count);
        }
    }
}

impl Directory for Listed {
    fn lookup(&self, directory: &Rc<Inode>, name: &[u8]) -> Result<Rc<Inode>> {
        self.find(directory, name).ok_or(ENOENT)
    }

    fn list(
        &self,
        directory: &Inode,
        from: u64,
        visit: &mut dyn FnMut(&DirectoryEntry) -> bool,
    ) -> Result {
        for (position, name) in self.listing.names().iter().filter(|it| it.0 >= from) {
            if let Some(inode) = self.find(directory, name)
                && !visit(&DirectoryEntry::of(&inode, name, *position))
            {
                break;
            }
        }
        Ok(())
    }
}

struct Generated(Rc<dyn Generator>);

impl InodeOps for Generated {
    fn open(&self, inode: &Inode, flags: u32) -> Result<Box<dyn FileOps>> {
        ensure(flags & O_ACCMODE == O_RDONLY || inode.metadata().mode & S_IWUSR != 0, EACCES)?;
        Ok(Box::new(OpenGenerated { generator: self.0.clone(), text: RefCell::default() }))
    }
}

struct OpenGenerated {
    generator: Rc<dyn Generator>,
    /// Kept so that a file read in pieces is read as it was at one moment.
    text: RefCell<Option<Vec<u8>>>,
}

impl FileOps for OpenGenerated {
    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        let mut text = self.text.borrow_mut();
        if position == 0 || text.is_none() {
            *text = Some(self.generator.read()?);
        }
        sink.put_some(
            text.as_ref().and_then(|text| text.get(position as usize..)).unwrap_or_default(),
        )
    }

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        let mut value = vec![0; source.remaining().min(PAGE_SIZE)];
        source.take(&mut value)?;
        self.generator.write(value.strip_suffix(b"\n").unwrap_or(&value)).map(|()| value.len())
    }

    fn is_seekable(&self) -> bool {
        true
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

/// A number that a program has written to a file, with any spaces around it.
pub fn parse_number<T: core::str::FromStr>(text: &[u8]) -> Result<T> {
    str::from_utf8(text.trim_ascii()).ok().and_then(|it| it.parse().ok()).ok_or(EINVAL)
}

/// The entries of a directory that are named by numbers, placed from position `first` on.
pub fn numbered_names(first: u64, numbers: Vec<u32>) -> Vec<(u64, Vec<u8>)> {
    numbers.into_iter().map(|it| (first + u64::from(it), format!("{it}").into())).collect()
}
