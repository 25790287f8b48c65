//! The manifest: which pages each chunk holds, the working set, and the caller's state.
//!
//! A checksum proves only that the bytes are as their writer left them, so decoding also checks
//! every bound that the restore paths rely on.

use std::ops::Range;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{CHUNK_BYTES, MAX_PAGES};
use crate::{Pages, bytes};

mod tag {
    pub const END: u32 = 0;
    pub const PAGES: u32 = 1;
    pub const STATE: u32 = 2;
    pub const WORKING_SET: u32 = 3;
    pub const CHUNKS: u32 = 4;
    pub const EXTENTS: u32 = 5;
    /// Set in the tag of a section that a reader may skip if it does not know it.
    pub const OPTIONAL: u32 = 1 << 31;
}

#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
struct ChunkRecord {
    hash: [u8; 32],
    offset: U64,
    len: U32,
    extents: U32,
}

const _: () = assert!(size_of::<ChunkRecord>() == 48);

/// Pages that are stored, and checked, together.
#[derive(Debug, PartialEq)]
pub struct Chunk {
    pub hash: [u8; 32],
    /// Where it lies in the file.
    pub offset: u64,
    pub len: usize,
    /// Its part of [`Manifest::extents`], whose lengths add up to `len`.
    pub extents: Range<usize>,
}

/// Pages that are adjacent both in memory and in a chunk.
#[derive(Clone, Debug, PartialEq)]
pub struct Extent {
    pub pages: Pages,
    pub chunk: usize,
}

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub pages: u32,
    pub state: Vec<u8>,
    /// In first-touch order; it may name zero pages.
    pub working_set: Vec<u32>,
    pub chunks: Vec<Chunk>,
    /// In stored order. A page in no extent is zero.
    pub extents: Vec<Extent>,
}

#[derive(Debug, PartialEq)]
pub enum Flaw {
    UnknownSection(u32),
    Malformed(&'static str),
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        let working_set: Vec<U32> = self.working_set.iter().map(|&page| page.into()).collect();
        let chunks: Vec<_> = (self.chunks.iter())
            .map(|chunk| ChunkRecord {
                hash: chunk.hash,
                offset: chunk.offset.into(),
                len: (chunk.len as u32).into(),
                extents: (chunk.extents.len() as u32).into(),
            })
            .collect();
        let extents: Vec<_> = (self.extents.iter())
            .map(|Extent { pages, .. }| [pages.start, pages.end - pages.start].map(U32::new))
            .collect();

        let mut out = Vec::new();
        for (tag, body) in [
            (tag::PAGES, self.pages.to_le_bytes().as_slice()),
            (tag::STATE, &self.state),
            (tag::WORKING_SET, working_set.as_bytes()),
            (tag::CHUNKS, chunks.as_bytes()),
            (tag::EXTENTS, extents.as_bytes()),
        ] {
            out.extend([tag, body.len() as u32].map(U32::new).as_bytes());
            out.extend(body);
        }
        out
    }

    /// Decodes a manifest whose chunks must lie in the part `data` of the file.
    pub fn decode(encoded: &[u8], data: Range<u64>) -> Result<Self, Flaw> {
        let [pages, state, working_set, chunk_records, extent_records] = sections(encoded)?;
        let pages = U32::read_from_bytes(pages).map_or(0, U32::get);
        require((1..=MAX_PAGES).contains(&pages), "the memory's size is out of range")?;

        let working_set: Vec<u32> = table::<U32>(working_set)?.iter().map(|p| p.get()).collect();
        require(working_set.iter().all(|&p| p < pages), "the working set is outside the memory")?;

        let mut extent_records = table::<[U32; 2]>(extent_records)?.iter();
        let mut extents = Vec::with_capacity(extent_records.len());
        let mut chunks = Vec::new();
        for record in table::<ChunkRecord>(chunk_records)? {
            let (offset, len) = (record.offset.get(), record.len.get() as usize);
            require((1..=CHUNK_BYTES).contains(&len), "a chunk's size is out of range")?;
            let inside = data.start <= offset && offset.saturating_add(len as u64) <= data.end;
            require(inside, "a chunk is outside the file")?;

            let (first, mut covered) = (extents.len(), 0);
            for extent in extent_records.by_ref().take(record.extents.get() as usize) {
                let [start, count] = extent.map(U32::get);
                let inside = count > 0 && start.saturating_add(count) <= pages;
                require(inside && covered < len, "an extent is out of range")?;
                extents.push(Extent { pages: start..start + count, chunk: chunks.len() });
                covered += bytes(count);
            }
            require(covered == len, "a chunk's extents do not match its size")?;
            chunks.push(Chunk { hash: record.hash, offset, len, extents: first..extents.len() });
        }
        require(extent_records.len() == 0, "an extent belongs to no chunk")?;
        Ok(Self { pages, state: state.to_vec(), working_set, chunks, extents })
    }

    /// The extents in address order, which must not overlap.
    pub fn extents_by_page(&self) -> Result<Vec<Extent>, Flaw> {
        let mut sorted = self.extents.clone();
        // The stable sort is near linear here: all but the working set is in order already.
        sorted.sort_by_key(|extent| extent.pages.start);
        let apart = sorted.windows(2).all(|pair| pair[0].pages.end <= pair[1].pages.start);
        require(apart, "a page is stored twice")?;
        Ok(sorted)
    }
}

/// The bodies of the known sections, in the order of their tags. An absent section is empty.
fn sections(mut rest: &[u8]) -> Result<[&[u8]; 5], Flaw> {
    let mut bodies = [None; 5];
    while let Ok((head, tail)) = <[U32; 2]>::read_from_prefix(rest) {
        let [tag, len] = head.map(U32::get);
        let (body, tail) =
            tail.split_at_checked(len as usize).ok_or(Flaw::Malformed("a section is cut short"))?;
        match tag {
            tag::END => break,
            tag::PAGES..=tag::EXTENTS => {
                require(bodies[tag as usize - 1].replace(body).is_none(), "a section repeats")?;
            }
            tag::OPTIONAL.. => {}
            _ => return Err(Flaw::UnknownSection(tag)),
        }
        rest = tail;
    }
    Ok(bodies.map(Option::unwrap_or_default))
}

fn table<T: FromBytes + Immutable>(body: &[u8]) -> Result<&[T], Flaw> {
    <[T]>::ref_from_bytes(body).map_err(|_| Flaw::Malformed("a table ends inside a record"))
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(Flaw::Malformed(otherwise)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: Range<u64> = 4096..4 * 4096;

    fn sample() -> Manifest {
        Manifest {
            pages: 8,
            state: b"state".to_vec(),
            working_set: vec![5, 0],
            chunks: vec![Chunk { hash: [1; 32], offset: 4096, len: bytes(3), extents: 0..2 }],
            extents: vec![Extent { pages: 5..6, chunk: 0 }, Extent { pages: 1..3, chunk: 0 }],
        }
    }

    #[test]
    fn only_optional_unknown_sections_are_skipped() {
        let with = |tag: u32| [[tag, 4, 0].map(U32::new).as_bytes(), &sample().encode()].concat();
        assert_eq!(Manifest::decode(&with(tag::OPTIONAL | 9), DATA), Ok(sample()));
        assert_eq!(Manifest::decode(&with(9), DATA), Err(Flaw::UnknownSection(9)));
    }

    #[test]
    fn overlapping_extents_are_refused() {
        let mut manifest = sample();
        manifest.extents[0].pages = 2..3;
        assert_eq!(manifest.extents_by_page(), Err(Flaw::Malformed("a page is stored twice")));
    }

    #[test]
    fn whatever_decodes_stays_in_bounds() {
        let intact = sample().encode();
        for (at, value) in (0..intact.len()).flat_map(|at| (0..=255).map(move |v| (at, v))) {
            let mut encoded = intact.clone();
            encoded[at] = value;
            let Ok(manifest) = Manifest::decode(&encoded, DATA) else { continue };
            assert!(manifest.working_set.iter().all(|&page| page < manifest.pages));
            for chunk in &manifest.chunks {
                let extents = &manifest.extents[chunk.extents.clone()];
                assert!(extents.iter().all(|extent| extent.pages.end <= manifest.pages));
                assert_eq!(bytes(extents.iter().map(|e| e.pages.len() as u32).sum()), chunk.len);
                assert!(DATA.start <= chunk.offset && chunk.offset + chunk.len as u64 <= DATA.end);
            }
        }
    }
}
