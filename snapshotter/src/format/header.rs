//! The fixed start of a snapshot file, which vouches for the manifest at its end.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAGIC: [u8; 8] = *b"THAWSNAP";
pub const VERSION: u32 = 1;

/// The magic and the version keep their places in every version.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    pub version: U32,
    pub manifest_len: U32,
    pub file_len: U64,
    pub checksum: [u8; 32],
}

pub const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 56);
/// Zeros follow the header up to here, so that uncompressed chunks start on a page boundary.
pub const DATA_START: u64 = crate::PAGE_SIZE as u64;

impl Header {
    pub fn new(manifest: &[u8], file_len: u64) -> Self {
        let mut header = Self {
            magic: MAGIC,
            version: VERSION.into(),
            manifest_len: (manifest.len() as u32).into(),
            file_len: file_len.into(),
            checksum: [0; 32],
        };
        header.checksum = header.checksum_with(manifest);
        header
    }

    /// The manifest leads to every chunk's hash, so this identifies the whole snapshot.
    pub fn checksum_with(&self, manifest: &[u8]) -> [u8; 32] {
        let fields = &self.as_bytes()[..std::mem::offset_of!(Self, checksum)];
        blake3::Hasher::new().update(fields).update(manifest).finalize().into()
    }
}
