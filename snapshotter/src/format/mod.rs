//! The stored form, which `docs/snapshot-format.md` specifies.
//!
//! A file keeps pages in numbered slots, sixteen to a hashed chunk. Its maps say which slot of which
//! file holds each page of the memory. Only the header and the manifest are read on opening: maps
//! and chunk tables are hashed apart, and read when a page needs them.

mod chunk;
mod header;
mod layer;
mod manifest;
mod map;
mod reader;
mod runs;
mod verify;
mod writer;

use std::sync::OnceLock;

pub use chunk::{Buffers, Chunk};
pub use layer::Layer;
pub use manifest::{Base, Link};
pub use map::{Extent, Place};
pub use reader::{Reader, UnnamedCopies};
pub use runs::PageRuns;
pub use writer::{Outline, Writer};

use crate::Result;

/// The most pages in a chunk: enough to fill BLAKE3's SIMD lanes, few enough to read on a fault.
pub const CHUNK_PAGES: u32 = 16;
/// The most bytes in a chunk, stored or unpacked.
pub const CHUNK_BYTES: usize = crate::bytes(CHUNK_PAGES);
/// The pages that one map covers (16 MiB).
const MAP_PAGES: u32 = 4096;
/// The chunks that one chunk table lists.
const TABLE_CHUNKS: u32 = 256;
/// The most pages in a snapshot (1 TiB).
pub const MAX_PAGES: u32 = 1 << 28;
/// The most other files that a snapshot needs. An open snapshot holds a descriptor of each.
pub const MAX_LINKS: usize = 64;
/// The longest manifest, state included.
const MAX_MANIFEST_BYTES: usize = 1 << 30;
/// The most pages that a restore copies over its base's flat copy (16 MiB).
pub const MAX_CHANGED_PAGES: usize = 4096;

/// The start of a page's hash. It only says where to look: pages are compared before they are shared.
pub type Fingerprint = [u8; 8];

pub fn fingerprint(hash: &blake3::Hash) -> Fingerprint {
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// Why bytes that match their hash still cannot be decoded.
#[derive(Debug, PartialEq)]
enum Flaw {
    /// A kind of thing, and the number of one that this release does not know.
    Unknown(&'static str, u32),
    Malformed(&'static str),
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(Flaw::Malformed(otherwise)) }
}

fn records<T: zerocopy::FromBytes + zerocopy::Immutable>(body: &[u8]) -> Result<&[T], Flaw> {
    zerocopy::FromBytes::ref_from_bytes(body)
        .map_err(|_| Flaw::Malformed("a table ends inside a record"))
}

/// Threads that race each load the same value, and a failure is not remembered.
fn load_once<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => load().map(|value| cell.get_or_init(|| value)),
    }
}
