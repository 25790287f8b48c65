//! Writes a snapshot file from front to back, holding about a mebibyte of its pages at a time.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use zerocopy::IntoBytes;

use super::chunk::{ChunkRecord, LZ4, RAW};
use super::header::{DATA_START, Header};
use super::manifest::{Manifest, MapRecord, Part};
use super::{
    Base, CHUNK_BYTES, CHUNK_PAGES, Extent, Fingerprint, Link, MAX_MANIFEST_BYTES, TABLE_CHUNKS,
    map,
};
use crate::{Error, PAGE_SIZE, Result};

const WRITE_BYTES: usize = 1 << 20;

/// What a file says besides its own pages.
pub struct Outline {
    pub pages: u32,
    pub own_pages: u32,
    pub state: Vec<u8>,
    pub working_set: Vec<u32>,
    pub written: Vec<u32>,
    pub links: Vec<Link>,
    /// In address order.
    pub extents: Vec<Extent>,
    pub base: Option<Base>,
}

pub struct Writer<'a> {
    output: Output<'a>,
    /// Room for a compressed chunk, if chunks are to be compressed.
    compressed: Option<Vec<u8>>,
    /// The pages of the chunk that is being filled.
    open_chunk: Vec<u8>,
    chunks: Vec<ChunkRecord>,
    /// By slot.
    fingerprints: Vec<Fingerprint>,
}

impl<'a> Writer<'a> {
    /// `file` is empty. `path` is for messages.
    pub fn new(file: &'a File, path: &'a Path, compresses: bool) -> Self {
        Self {
            output: Output { file, path, offset: DATA_START, waiting: Vec::new() },
            compressed: compresses
                .then(|| vec![0; lz4_flex::block::get_maximum_output_size(CHUNK_BYTES)]),
            open_chunk: Vec::with_capacity(CHUNK_BYTES),
            chunks: Vec::new(),
            fingerprints: Vec::new(),
        }
    }

    /// Stores a page, and returns its slot.
    pub fn push(&mut self, page: &[u8], fingerprint: Fingerprint) -> Result<u32> {
        let slot = self.fingerprints.len() as u32;
        self.fingerprints.push(fingerprint);
        self.open_chunk.extend_from_slice(page);
        if self.open_chunk.len() == CHUNK_BYTES {
            self.end_chunk()?;
        }
        Ok(slot)
    }

    /// Makes the next page begin a chunk.
    pub fn end_chunk(&mut self) -> Result<()> {
        let raw = &self.open_chunk[..];
        if raw.is_empty() {
            return Ok(());
        }
        let compressed = self.compressed.as_mut().and_then(|room| {
            let len = lz4_flex::block::compress_into(raw, room).ok()?;
            (len < raw.len()).then(|| &room[..len])
        });
        self.chunks.push(ChunkRecord {
            part: self.output.append(compressed.unwrap_or(raw))?,
            pages: ((raw.len() / PAGE_SIZE) as u16).into(),
            encoding: compressed.map_or(RAW, |_| LZ4).into(),
        });
        self.fingerprints.resize(self.chunks.len() * CHUNK_PAGES as usize, Fingerprint::default());
        self.open_chunk.clear();
        Ok(())
    }

    /// What a restore reads comes last and together, so that one read ahead fetches most of it.
    pub fn finish(mut self, outline: Outline) -> Result<()> {
        self.end_chunk()?;
        let Outline { pages, own_pages, state, working_set, written, links, extents, base } =
            outline;
        let output = &mut self.output;
        let fingerprints = output.append(self.fingerprints.as_bytes())?;
        let tables = (self.chunks.chunks(TABLE_CHUNKS as usize))
            .map(|table| output.append(table.as_bytes()))
            .collect::<Result<_>>()?;
        let maps = (map::encode(&extents).into_iter())
            .map(|(number, map)| {
                Ok(MapRecord { part: output.append(&map)?, number: number.into() })
            })
            .collect::<Result<_>>()?;
        let manifest = Manifest {
            pages,
            is_compressed: self.compressed.is_some(),
            own_pages,
            chunks: self.chunks.len() as u32,
            fingerprints,
            state,
            working_set,
            written,
            links,
            maps,
            tables,
            base,
        }
        .encode();
        if manifest.len() > MAX_MANIFEST_BYTES {
            let what = "a snapshot holds at most 1 GiB of state and working set";
            return Err(Error::InvalidInput(what.into()));
        }
        output.waiting.extend(&manifest);
        output.flush()?;
        output.write(Header::new(&manifest, output.offset).as_bytes(), 0)
    }
}

struct Output<'a> {
    file: &'a File,
    path: &'a Path,
    /// Where `waiting` goes.
    offset: u64,
    waiting: Vec<u8>,
}

impl Output<'_> {
    fn append(&mut self, data: &[u8]) -> Result<Part> {
        let offset = self.offset + self.waiting.len() as u64;
        self.waiting.extend_from_slice(data);
        if self.waiting.len() >= WRITE_BYTES {
            self.flush()?;
        }
        let len = (data.len() as u32).into();
        Ok(Part { hash: blake3::hash(data).into(), offset: offset.into(), len })
    }

    fn flush(&mut self) -> Result<()> {
        self.write(&self.waiting, self.offset)?;
        self.offset += self.waiting.len() as u64;
        self.waiting.clear();
        Ok(())
    }

    fn write(&self, data: &[u8], offset: u64) -> Result<()> {
        self.file.write_all_at(data, offset).map_err(Error::file("write", self.path))
    }
}
