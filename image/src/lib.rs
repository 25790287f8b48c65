//! Turns host programs and folders into read-only EROFS root file systems.
//!
//! A [`Tree`] describes a file system without holding its files' content. The [`host`] module fills
//! one with this machine's programs, [`Tree::write_erofs`] writes it as an image, and
//! [`Tree::read_erofs`] opens an image for further changes.
//!
//! ```
//! use thawbox_image::{Node, Tree};
//!
//! let mut tree = Tree::new();
//! tree.insert("/etc/motd", Node::file("hello\n"))?;
//! let image = tempfile::tempfile()?;
//! tree.write_erofs(&image, &mut |_done, _total| {})?;
//! assert!(Tree::read_erofs(image)?.get("/etc/motd").is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod attributes;
mod content;
mod erofs;
mod error;
pub mod host;
mod node;
mod spool;
mod timestamp;
mod tree;

pub use attributes::{Attributes, is_attribute_of_root, is_plain_attribute, read_attributes};
pub use content::Content;
pub use erofs::{Base, LAYER_ALIGNMENT, layer_starts};
pub use error::{Error, Result};
pub use node::{Device, Kind, Metadata, Node};
pub use spool::Spool;
pub use timestamp::Timestamp;
pub use tree::Tree;
