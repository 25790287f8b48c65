//! What is kept about a file that is run.

use crate::arch::rewrite::{self, Rewrites};
use crate::vfs::Inode;

/// An inode has this from its first use as a program or a library.
#[derive(Default)]
pub struct Code {
    /// Where it goes as a library.
    pub preferred_address: Option<usize>,
    /// Whether a process has been started from it.
    pub has_run: bool,
    pub rewrites: Option<Rewrites>,
}

/// The bytes of a file have changed, or a mapping may change them at any time.
#[inline]
pub fn file_changed(inode: &Inode) {
    if inode.known_code().is_some_and(|code| code.rewrites.is_some()) {
        for memory in super::all_memories() {
            memory.areas_of(inode).iter().for_each(|area| rewrite::leave(&memory, area));
        }
        inode.code().rewrites = None;
    }
}
