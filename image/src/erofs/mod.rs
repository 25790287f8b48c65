//! The image format: the subset of EROFS that a guest can map page by page.
//!
//! Blocks are 4096 bytes, and there is no compression. A regular file's
//! data starts on a block and its last block is padded with zeros. An image is laid out as:
//!
//! | Part | Order |
//! |---|---|
//! | Superblock and inodes | Breadth first: a folder's inode and entries, then its files' inodes |
//! | The full blocks of large folders | The same |
//! | File data | The same. A file of 4 MiB or more starts at a multiple of 2 MiB |
//!
//! The guest pays for every page that it touches, so a lookup should touch few: the folders near
//! the root share the first pages, and a file's inode is usually on the page that names it.

pub(crate) mod attributes;
mod format;
mod layers;
mod layout;
mod read;
mod write;

pub use layers::{Base, LAYER_ALIGNMENT, layer_starts};
