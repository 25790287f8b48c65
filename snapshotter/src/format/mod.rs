//! The stored form: a header, a manifest, and hashed chunks of non-zero pages.
//!
//! `docs/snapshot-format.md` specifies it.

mod header;
mod manifest;
mod reader;
mod writer;

pub use manifest::Extent;
pub use reader::Reader;
pub use writer::write;

/// The most pages in a chunk: enough to fill BLAKE3's SIMD lanes, few enough to read on a fault.
const CHUNK_PAGES: u32 = 16;
/// The most bytes in a chunk.
pub const CHUNK_BYTES: usize = crate::bytes(CHUNK_PAGES);
/// The most pages in a snapshot (1 TiB).
const MAX_PAGES: u32 = 1 << 28;
/// The longest manifest, state included.
const MAX_MANIFEST_BYTES: usize = 1 << 30;
