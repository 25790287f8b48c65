//! Symbolic links.

use super::{Inode, InodeOps, Path};
use crate::prelude::*;

/// Where a symbolic link leads.
pub enum Link<'a> {
    Path(&'a [u8]),
    /// Straight to a file, which need have no name.
    Magic(Path),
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

impl<F: Fn() -> Result<Path> + 'static> InodeOps for MagicLink<F> {
    fn follow_link(&self) -> Result<Link<'_>> {
        self.0().map(Link::Magic)
    }
}

impl Inode {
    /// What `readlink` gives.
    pub fn link_target(&self) -> Result<Vec<u8>> {
        Ok(match self.ops().follow_link()? {
            Link::Path(target) => target.to_vec(),
            Link::Magic(target) => target.text(),
        })
    }
}
