//! How much RAM files take. Killing a process frees none of it.

use super::PAGE;
use crate::prelude::*;

/// Roughly what a name and its inode take of the kernel's heap.
const NAME_COST: u64 = 512;

frame::global! {
    pub(super) static PAGES: Cell<u64> = Cell::new(0);
    /// The names that exist only in RAM. The file system that holds one counts it.
    pub static NAMES: Cell<u64> = Cell::new(0);
}

/// The RAM that all files' contents take.
pub fn stored_bytes() -> u64 {
    PAGES.get() * PAGE
}

/// The same, with their names.
pub fn footprint() -> u64 {
    stored_bytes() + NAMES.get() * NAME_COST
}
