//! Stores memory snapshots and puts them back into a mapping.
//!
//! A [`Snapshot`] is immutable: memory, an opaque state, and the working set, which is the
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
//!
//! A [`Draft`] writes layers, which store only what changed, and snapshots that are compressed or
//! share pages with others. [`tidy`] clears away the files that these no longer need.
//! A [`Policy`] steers a lazy restore, and a [`FaultTrace`] shows how it fared.

#![forbid(unsafe_code)]

mod auto;
mod budget;
mod checked;
mod draft;
mod eager;
mod error;
mod flat;
mod folder;
mod format;
mod hot;
mod id;
mod lazy;
mod lend;
mod mapping;
mod memory;
mod mode;
mod overlay;
#[cfg(feature = "page-server")]
pub mod page_server;
mod page_set;
pub mod pagemap;
mod paths;
mod policy;
pub mod probe;
mod read_ahead;
mod record;
mod snapshot;
mod spare;
mod summary;
mod tidy;
mod trace;
pub mod unnamed;

pub use draft::Draft;
pub use error::{Error, Result};
pub use flat::{DamagedCopy, Flat};
pub use id::Id;
pub use lazy::reserve;
pub use memory::{Memory, Stats};
pub use mode::{Mode, UnknownMode};
pub use policy::{Fault, Lazy, OnDemand, Policy, WorkingSet};
use read_ahead::read_ahead;
pub use snapshot::Snapshot;
pub use summary::{LayerSummary, StoredFile, Summary};
use thawbox_sys::lock;
pub use tidy::{Tidied, tidy};
pub use trace::{FaultTrace, TracedFault, read_page_list};

/// The unit of storage and of page numbers, in bytes.
pub const PAGE_SIZE: usize = 4096;

/// A run of page numbers.
type Pages = std::ops::Range<u32>;

/// The length of `pages` pages, or the offset of the page with that number.
const fn bytes(pages: u32) -> usize {
    pages as usize * PAGE_SIZE
}
