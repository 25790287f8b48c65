//! Stores memory snapshots and puts them back into a mapping.
//!
//! A [`Snapshot`] is one immutable file: memory, an opaque state, and the working set, which is the
//! pages that a typical run touches. Each restore gives a private, writable [`Memory`].
//!
//! ```
//! use thawbox_snapshotter::{Mode, PAGE_SIZE, Snapshot};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("idle.snap");
//! Snapshot::create(&path, &[7; 4 * PAGE_SIZE], b"registers", &[2, 0])?;
//!
//! let snapshot = Snapshot::open(&path)?;
//! let memory = snapshot.restore(Mode::Auto)?;
//! assert_eq!(snapshot.state(), b"registers");
//! assert_eq!(memory.len(), 4 * PAGE_SIZE);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod atomic;
mod auto;
mod eager;
mod error;
mod flat;
mod format;
mod hot;
mod lazy;
mod mapping;
mod memory;
mod mode;
pub mod probe;
mod record;
mod snapshot;

pub use error::{Error, Result};
pub use flat::Flat;
pub use memory::{Memory, Stats};
pub use mode::{Mode, UnknownMode};
pub use snapshot::Snapshot;

/// The unit of storage and of page numbers, in bytes.
pub const PAGE_SIZE: usize = 4096;

/// A run of page numbers.
type Pages = std::ops::Range<u32>;

/// The length of `pages` pages, or the offset of the page with that number.
const fn bytes(pages: u32) -> usize {
    pages as usize * PAGE_SIZE
}
