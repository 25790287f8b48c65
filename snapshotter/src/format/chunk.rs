//! Chunks: the pages that are stored, compressed and checked together.

use std::ops::Range;
use std::sync::Arc;

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::manifest::Part;
use super::{CHUNK_BYTES, CHUNK_PAGES, Extent, Flaw, Layer, require};
use crate::{Error, Result, bytes};

pub const RAW: u16 = 0;
pub const LZ4: u16 = 1;

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct ChunkRecord {
    pub part: Part,
    pub pages: U16,
    pub encoding: U16,
}

const _: () = assert!(size_of::<ChunkRecord>() == 48);

impl ChunkRecord {
    pub(super) fn check(&self, data: &Range<u64>) -> Result<(), Flaw> {
        let pages = u32::from(self.pages.get());
        let lens = match self.encoding.get() {
            RAW => bytes(pages)..bytes(pages) + 1,
            LZ4 => 1..bytes(pages),
            other => return Err(Flaw::Unknown("chunk encoding", other.into())),
        };
        let fits = (1..=CHUNK_PAGES).contains(&pages) && lens.contains(&self.part.len());
        require(fits, "a chunk's size is out of range")?;
        require(self.part.lies_in(data), "a chunk is outside the file")
    }
}

/// Room to read and unpack one chunk after another. It is allocated when first used.
#[derive(Default)]
pub struct Buffers {
    stored: Vec<u8>,
    unpacked: Vec<u8>,
}

/// A stored chunk, and the pages of a memory that are to be filled from it.
pub struct Chunk {
    /// The file that it lies in.
    pub layer: Arc<Layer>,
    record: ChunkRecord,
    extents: Vec<Extent>,
}

impl Chunk {
    /// Chunk `number` of `layer`, in which each of `extents` begins and ends.
    pub fn new(layer: &Arc<Layer>, number: u32, extents: Vec<Extent>) -> Result<Self> {
        let chunk = Self { layer: layer.clone(), record: layer.chunk(number)?, extents };
        if chunk.extents.iter().any(|extent| range_of(extent).end > chunk.len()) {
            return Err(Error::damaged(&layer.path, "a page is placed in an empty slot"));
        }
        Ok(chunk)
    }

    /// Where it lies in its file. A compressed chunk need not be aligned.
    pub fn offset(&self) -> u64 {
        self.record.part.offset.get()
    }

    /// Its length in the file, at most [`CHUNK_BYTES`].
    pub fn stored_len(&self) -> usize {
        self.record.part.len()
    }

    /// Its length once unpacked.
    pub fn len(&self) -> usize {
        bytes(self.record.pages.get().into())
    }

    /// The pages that [`scatter`](Self::scatter) fills.
    pub fn pages(&self) -> impl Iterator<Item = u32> {
        self.extents.iter().flat_map(|extent| extent.pages.clone())
    }

    /// Checks the `stored` bytes, and gives the pages that they hold.
    pub fn unpack<'a>(&self, stored: &'a [u8], buffers: &'a mut Buffers) -> Result<&'a [u8]> {
        self.unpack_in(stored, &mut buffers.unpacked)
    }

    /// Reads, checks and unpacks it.
    pub fn read<'a>(&self, buffers: &'a mut Buffers) -> Result<&'a [u8]> {
        let stored = room(&mut buffers.stored, self.stored_len());
        self.layer.read_unchecked(stored, self.offset())?;
        self.unpack_in(stored, &mut buffers.unpacked)
    }

    /// Splits the unpacked `data` into pieces, each with its offset in memory.
    pub fn scatter<'a>(&'a self, data: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        self.extents.iter().map(|extent| (bytes(extent.pages.start), &data[range_of(extent)]))
    }

    /// Reads it into its places in `memory`, which must be thrown away if this fails.
    pub fn read_into(&self, memory: &mut [u8], buffers: &mut Buffers) -> Result<()> {
        if let [Extent { pages, .. }] = &self.extents[..]
            && self.record.encoding == RAW
            && pages.len() == usize::from(self.record.pages.get())
        {
            let place = &mut memory[bytes(pages.start)..bytes(pages.end)];
            self.layer.read_unchecked(place, self.offset())?;
            return self.layer.check("chunk", &self.record.part, place);
        }
        // Hashing a whole chunk is so much quicker than hashing its pieces that it pays for a copy.
        for (offset, piece) in self.scatter(self.read(buffers)?) {
            memory[offset..][..piece.len()].copy_from_slice(piece);
        }
        Ok(())
    }

    fn unpack_in<'a>(&self, stored: &'a [u8], buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        self.layer.check("chunk", &self.record.part, stored)?;
        if self.record.encoding == RAW {
            return Ok(stored);
        }
        // The record fixes the room, so no input can unpack to more.
        let (data, len) = (room(buffer, self.len()), self.len());
        if lz4_flex::block::decompress_into(stored, data).is_ok_and(|filled| filled == len) {
            return Ok(data);
        }
        let what =
            format!("the chunk at byte {} does not decompress to {len} bytes", self.offset());
        Err(Error::damaged(&self.layer.path, what))
    }
}

/// The bytes of its unpacked chunk that an extent takes.
fn range_of(Extent { pages, place }: &Extent) -> Range<usize> {
    let first = place.slot % CHUNK_PAGES;
    bytes(first)..bytes(first + (pages.end - pages.start))
}

fn room(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.is_empty() {
        *buffer = vec![0; CHUNK_BYTES];
    }
    &mut buffer[..len]
}
