//! Pieces of an export, each named by its hash and stored compressed.

use std::io;
use std::thread;

use fastcdc::v2020::StreamCDC;
use serde::{Deserialize, Serialize};
use thawbox::{Error, Store};

const SMALLEST: usize = 256 << 10;
const USUAL: usize = 1 << 20;
pub const LARGEST: usize = 4 << 20;

const COMPRESSION: i32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk {
    /// In hexadecimal.
    pub blake3: String,
    pub size: usize,
}

impl Chunk {
    pub fn of(content: &[u8]) -> Self {
        Self { blake3: blake3::hash(content).to_hex().to_string(), size: content.len() }
    }

    pub fn is_possible(&self) -> bool {
        blake3::Hash::from_hex(&self.blake3).is_ok() && self.size <= LARGEST
    }

    /// The content, if `stored` really is this chunk.
    pub fn unpack(&self, stored: &[u8]) -> Option<Vec<u8>> {
        zstd::bulk::decompress(stored, self.size).ok().filter(|content| Self::of(content) == *self)
    }
}

pub fn pack(content: &[u8]) -> io::Result<Vec<u8>> {
    zstd::bulk::compress(content, COMPRESSION)
}

/// Calls `visit` with each piece of a template's export. If that fails, some may have come first.
pub fn cut<E: From<Error>>(
    store: &Store,
    name: &str,
    mut visit: impl FnMut(Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    let failed = |cause| Error::System { action: "read the template", cause };
    let (reader, writer) = io::pipe().map_err(failed)?;
    thread::scope(|scope| {
        let export = thread::Builder::new().spawn_scoped(scope, || store.export(name, writer));
        let export = export.map_err(failed)?;
        // Dropping the reader ends the export.
        for piece in StreamCDC::new(reader, SMALLEST, USUAL, LARGEST) {
            visit(piece.map_err(|cause| failed(cause.into()))?.data)?;
        }
        Ok(export.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_change_to_a_stored_chunk_gives_other_content() {
        let mut random = fastrand::Rng::with_seed(1);
        let content = Vec::from_iter((0..5000).map(|_| random.u8(..4)));
        let (chunk, stored) = (Chunk::of(&content), pack(&content).unwrap());
        assert_eq!(chunk.unpack(&stored).as_ref(), Some(&content));
        for _ in 0..500 {
            let mut changed = stored.clone();
            changed[random.usize(..stored.len())] ^= 1 << random.u8(..8);
            assert!(chunk.unpack(&changed).is_none_or(|unpacked| unpacked == content));
            assert_eq!(chunk.unpack(&stored[..random.usize(..stored.len())]), None);
        }
    }
}
