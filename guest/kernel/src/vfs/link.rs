//! Symbolic links.

use super::{Inode, InodeOps};
use crate::prelude::*;

/// Where a symbolic link leads.
pub enum Link<'a> {
    Path(&'a [u8]),
    /// Straight to an inode, which need have no name.
    Inode(Rc<Inode>),
}

/// An ordinary symbolic link.
pub struct Symlink(pub Box<[u8]>);

impl InodeOps for Symlink {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn follow_link(&self) -> Result<Link<'_>> {
        Ok(Link::Path(&self.0))
    }
}

/// A link like those in `/proc/self/fd`, which finds its inode each time that it is followed.
pub struct MagicLink<F>(pub F);

impl<F: Fn() -> Result<Rc<Inode>> + 'static> InodeOps for MagicLink<F> {
    fn follow_link(&self) -> Result<Link<'_>> {
        self.0().map(Link::Inode)
    }
}

impl Inode {
    /// What `readlink` gives.
    pub fn link_target(&self) -> Result<Vec<u8>> {
        Ok(match self.ops().follow_link()? {
            Link::Path(target) => target.to_vec(),
            Link::Inode(target) => target.path(),
        })
    }
}
