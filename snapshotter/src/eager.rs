//! Restores by copying: the dearest restore, and the cheapest first touch of each page.

use crate::format::{CHUNK_BYTES, Extent, Reader};
use crate::mapping::Mapping;
use crate::{Result, bytes};

pub fn restore(reader: &Reader) -> Result<Mapping> {
    let mut mapping = Mapping::anonymous(reader.manifest.pages)?;
    let memory = mapping.as_mut_slice();
    let mut buffer = vec![0; CHUNK_BYTES];
    for chunk in &reader.manifest.chunks {
        if let [Extent { pages, .. }] = reader.extents(chunk) {
            reader.read_chunk(chunk, &mut memory[bytes(pages.start)..bytes(pages.end)])?;
            continue;
        }
        // Hashing a whole chunk is so much quicker than hashing its pieces that it pays for a copy.
        let data = &mut buffer[..chunk.len];
        reader.read_chunk(chunk, data)?;
        for (offset, piece) in reader.scatter(chunk, data) {
            memory[offset..][..piece.len()].copy_from_slice(piece);
        }
    }
    Ok(mapping)
}
