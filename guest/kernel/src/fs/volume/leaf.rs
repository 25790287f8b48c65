//! The host's symbolic links, which are followed here and never there. Its pipes, sockets and devices
//! are shown too, but cannot be opened.

use core::cell::OnceCell;

use abi::volume::Action;

use super::{DATA, Node, Volume};
use crate::prelude::*;
use crate::vfs::{Inode, InodeOps, Link, Metadata};

pub struct Leaf {
    pub node: Node,
    target: OnceCell<Vec<u8>>,
}

impl Leaf {
    pub fn new(node: Node) -> Self {
        Self { node, target: OnceCell::new() }
    }

    pub fn target(&self) -> Result<&[u8]> {
        if let Some(target) = self.target.get() {
            return Ok(target);
        }
        ensure(self.node.attributes().kind() == S_IFLNK, EINVAL)?;
        // Either error means that the host has replaced it.
        let stale = |errno| if matches!(errno, ENOENT | EINVAL) { ESTALE } else { errno };
        let answer = self.node.call(Action::ReadLink, DATA).map_err(stale);
        let answer = answer.inspect_err(|_| self.node.volume.expire())?;
        // One that is made within the same tick could have the same id.
        if !self.node.attributes().is_recent {
            self.node.keep();
        }
        Ok(self.target.get_or_init(|| Volume::data(&answer)))
    }
}

impl InodeOps for Leaf {
    fn follow_link(&self) -> Result<Link<'_>> {
        self.target().map(Link::Path)
    }

    fn size(&self) -> u64 {
        self.node.attributes().version.size
    }

    fn refresh(&self, inode: &Inode) {
        self.node.show(inode);
    }

    fn change_metadata(&self, inode: &Inode, new: &Metadata) -> Result {
        self.node.change_metadata(inode, new)
    }
}
