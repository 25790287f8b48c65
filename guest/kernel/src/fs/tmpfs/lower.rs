//! What tmpfs needs of a read-only tree that lies under it.

use abi::archive::Attribute;
use frame::memory::Page;

use crate::prelude::*;
use crate::vfs::{DirectoryEntry, Metadata};

/// A file of a lower layer.
pub struct Node<L> {
    pub number: u64,
    pub metadata: Metadata,
    /// `st_rdev`, if it is a device.
    pub device: u32,
    pub attributes: Vec<Attribute>,
    pub data: L,
}

/// What such a file holds, which never changes. Each default is that of an empty one.
pub trait Lower: Sized + 'static {
    /// What `name` stands for in a directory.
    fn lookup(&self, _name: &[u8]) -> Result<Node<Self>> {
        Err(ENOENT)
    }

    /// A directory's entries from position `from` on, without `.` and `..`.
    fn entries(&self, _from: u64) -> impl Iterator<Item = DirectoryEntry<'_>> {
        core::iter::empty()
    }

    /// A position past that of every entry.
    fn end_position(&self) -> u64 {
        0
    }

    /// The bytes of a regular file.
    fn bytes(&self) -> &[u8] {
        &[]
    }

    /// A page of those bytes, which must be a read-only [page of the image](Page::is_image).
    fn page(&self, _index: u64) -> Option<Page> {
        None
    }

    /// Where a symbolic link points.
    fn link_target(&self) -> Result<Box<[u8]>> {
        Err(EINVAL)
    }
}

/// What lies under a file that was made in RAM.
pub struct Nothing;

impl Lower for Nothing {}
