//! The file systems that are never mounted, for what only descriptors reach.

use super::{FileSystem, Inode, InodeOps, Superblock};
use crate::prelude::*;

frame::global! {
    pub static SUPERBLOCKS: Superblocks = Superblocks {
        pipes: Superblock::new(Pseudo { name: "pipefs", magic: PIPEFS_MAGIC }),
        sockets: Superblock::new(Pseudo { name: "sockfs", magic: SOCKFS_MAGIC }),
        anonymous: Superblock::new(Pseudo { name: "anon_inodefs", magic: ANON_INODE_FS_MAGIC }),
    };
    pub static NAMESPACES: Rc<Superblock> = Superblock::new(Pseudo { name: "nsfs", magic: NSFS_MAGIC });
}

pub struct Superblocks {
    pub pipes: Rc<Superblock>,
    pub sockets: Rc<Superblock>,
    pub anonymous: Rc<Superblock>,
}

struct Pseudo {
    name: &'static str,
    magic: u32,
}

impl FileSystem for Pseudo {
    fn name(&self) -> &'static str {
        self.name
    }

    fn magic(&self) -> u32 {
        self.magic
    }

    fn root(&self, _: &Rc<Superblock>) -> Result<Rc<Inode>> {
        Err(EINVAL)
    }
}

/// An inode that holds nothing, and that cannot be opened again.
pub struct Opaque;

impl InodeOps for Opaque {}
