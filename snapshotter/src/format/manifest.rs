//! The manifest: the caller's state, the working set, and the way to everything else in the file.
//!
//! A checksum proves only that the bytes are as their writer left them, so decoding also checks
//! every bound that the restore paths rely on.

use std::ops::Range;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::chunk::ChunkRecord;
use super::map::ExtentRecord;
use super::{
    CHUNK_PAGES, Fingerprint, Flaw, MAP_PAGES, MAX_CHANGED_PAGES, MAX_LINKS, MAX_PAGES, PageRuns,
    TABLE_CHUNKS, records, require,
};
use crate::{Id, Pages};

/// Set in the tag of a section that a reader may skip if it does not know it.
const OPTIONAL: u32 = 1 << 31;
/// In the order in which `encode` and `decode` name them.
const TAGS: [u32; 9] = [1, 2, 3, 4, 5, 6, OPTIONAL | 7, OPTIONAL | 8, OPTIONAL | 9];
const COMPRESSED: u32 = 1;

/// A range of the file, and its hash.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, PartialEq)]
#[repr(C)]
pub struct Part {
    pub hash: [u8; 32],
    pub offset: U64,
    pub len: U32,
}

impl Part {
    pub fn len(&self) -> usize {
        self.len.get() as usize
    }

    pub fn range(&self) -> Range<u64> {
        self.offset.get()..self.offset.get().saturating_add(self.len.get().into())
    }

    pub fn lies_in(&self, data: &Range<u64>) -> bool {
        data.start <= self.range().start && self.range().end <= data.end
    }
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Overview {
    pages: U32,
    flags: U32,
    own_pages: U32,
    chunks: U32,
    fingerprints: Part,
}

/// Another file that holds pages of the memory.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, PartialEq)]
#[repr(C)]
pub struct Link {
    pub id: [u8; 32],
    pub pages: U32,
}

#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, PartialEq)]
#[repr(C)]
pub struct MapRecord {
    pub part: Part,
    /// Its first page, divided by [`MAP_PAGES`].
    pub number: U32,
}

const _: () = assert!(size_of::<Part>() == 44 && size_of::<Overview>() == 60);
const _: () = assert!(size_of::<Link>() == 36 && size_of::<MapRecord>() == 48);

/// A snapshot whose memory is partly the same, so that its flat copy is of use.
#[derive(Clone, Debug, PartialEq)]
pub struct Base {
    pub id: Id,
    pub pages: u32,
    /// Past the base's end, the pages that are not zero.
    pub changed: PageRuns,
}

impl Base {
    /// Whether its flat copy has the snapshot's version of `page`.
    pub fn covers(&self, page: u32) -> bool {
        page < self.pages && !self.changed.contains(page)
    }

    /// Whether a restore can afford to copy all that has changed.
    pub fn is_near(&self) -> bool {
        self.changed.count() <= MAX_CHANGED_PAGES
    }

    fn encode(&self, encode_changed: fn(&PageRuns) -> Vec<u8>) -> Vec<u8> {
        [&self.id.0[..], &self.pages.to_le_bytes(), &encode_changed(&self.changed)].concat()
    }

    fn decode(body: &[u8], changed: fn(&[u8]) -> Result<PageRuns, Flaw>) -> Result<Self, Flaw> {
        let (Link { id, pages }, rest) =
            Link::read_from_prefix(body).map_err(|_| Flaw::Malformed("the base is cut short"))?;
        Ok(Self { id: Id(id), pages: pages.get(), changed: changed(rest)? })
    }
}

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub pages: u32,
    pub is_compressed: bool,
    /// How many pages of the memory lie in this file's slots.
    pub own_pages: u32,
    pub chunks: u32,
    pub fingerprints: Part,
    pub state: Vec<u8>,
    /// In first-touch order; it may name zero pages.
    pub working_set: Vec<u32>,
    /// The pages that a typical run writes, in ascending order. Empty if that is not known.
    pub written: Vec<u32>,
    pub links: Vec<Link>,
    /// In ascending order. Memory that has no map is zero.
    pub maps: Vec<MapRecord>,
    pub tables: Vec<Part>,
    pub base: Option<Base>,
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        let overview = Overview {
            pages: self.pages.into(),
            flags: (if self.is_compressed { COMPRESSED } else { 0 }).into(),
            own_pages: self.own_pages.into(),
            chunks: self.chunks.into(),
            fingerprints: self.fingerprints,
        };
        let (base, far_base) = match &self.base {
            Some(base) if base.is_near() => (base.encode(PageRuns::encode_singly), Vec::new()),
            Some(base) => (Vec::new(), base.encode(PageRuns::encode)),
            None => Default::default(),
        };
        let bodies = [
            overview.as_bytes(),
            &self.state,
            &encode_pages(&self.working_set),
            self.links.as_bytes(),
            self.maps.as_bytes(),
            self.tables.as_bytes(),
            &base,
            &far_base,
            &encode_pages(&self.written),
        ];
        let mut out = Vec::new();
        for (tag, body) in TAGS.into_iter().zip(bodies).filter(|(_, body)| !body.is_empty()) {
            out.extend([tag, body.len() as u32].map(U32::new).as_bytes());
            out.extend(body);
        }
        out
    }

    /// Decodes a manifest whose parts must lie in the range `data` of the file.
    pub(super) fn decode(encoded: &[u8], data: &Range<u64>) -> Result<Self, Flaw> {
        let [overview, state, working_set, links, maps, tables, base, far_base, written] =
            sections(encoded)?;
        let overview = Overview::read_from_bytes(overview)
            .map_err(|_| Flaw::Malformed("the overview has the wrong size"))?;
        if overview.flags.get() & !COMPRESSED != 0 {
            return Err(Flaw::Unknown("flags", overview.flags.get()));
        }
        let manifest = Self {
            pages: overview.pages.get(),
            is_compressed: overview.flags == COMPRESSED,
            own_pages: overview.own_pages.get(),
            chunks: overview.chunks.get(),
            fingerprints: overview.fingerprints,
            state: state.to_vec(),
            working_set: decode_pages(working_set)?,
            written: decode_pages(written)?,
            links: records(links)?.to_vec(),
            maps: records(maps)?.to_vec(),
            tables: records(tables)?.to_vec(),
            base: match (base, far_base) {
                ([], []) => None,
                ([], far_base) => Some(Base::decode(far_base, PageRuns::decode)?),
                (base, _) => Some(Base::decode(base, PageRuns::decode_singly)?),
            },
        };
        manifest.check_memory()?;
        manifest.check_parts(data)?;
        Ok(manifest)
    }

    /// How many pages of the memory are not zero.
    pub fn stored_pages(&self) -> usize {
        self.pages_by_layer().map(|pages| pages as usize).sum()
    }

    /// How many pages of the memory lie in this file, then in each link.
    pub fn pages_by_layer(&self) -> impl Iterator<Item = u32> {
        std::iter::once(self.own_pages).chain(self.links.iter().map(|link| link.pages.get()))
    }

    /// The pages that a map covers.
    pub fn span(&self, map: &MapRecord) -> Pages {
        let start = map.number.get() * MAP_PAGES;
        start..self.pages.min(start + MAP_PAGES)
    }

    fn check_memory(&self) -> Result<(), Flaw> {
        let pages = self.pages;
        let inside = |list: &[u32]| list.iter().all(|&page| page < pages);
        require((1..=MAX_PAGES).contains(&pages), "the memory's size is out of range")?;
        require(inside(&self.working_set), "the working set is outside the memory")?;
        require(inside(&self.written), "the written pages are outside the memory")?;
        require(self.written.is_sorted_by(|a, b| a < b), "the written pages are out of order")?;
        require(self.links.len() <= MAX_LINKS, "it needs too many layers")?;
        require(self.stored_pages() <= pages as usize, "it counts more pages than it has")?;
        let numbers = || self.maps.iter().map(|map| map.number.get());
        require(numbers().is_sorted_by(|a, b| a < b), "the maps are out of order")?;
        require(numbers().all(|n| n < pages.div_ceil(MAP_PAGES)), "a map is outside the memory")?;
        let Some(Base { pages: base_pages, changed, .. }) = &self.base else { return Ok(()) };
        let fits = (1..=pages).contains(base_pages) && changed.end() <= pages;
        require(fits, "the base is out of range")
    }

    fn check_parts(&self, data: &Range<u64>) -> Result<(), Flaw> {
        let maps = || self.maps.iter().map(|map| &map.part);
        let mut parts = maps().chain(&self.tables).chain([&self.fingerprints]);
        require(parts.all(|part| part.lies_in(data)), "a table is outside the file")?;
        let longest = MAP_PAGES as usize * size_of::<ExtentRecord>();
        require(maps().all(|part| part.len() <= longest), "a map is too long")?;

        let (chunks, per_table) = (self.chunks as usize, TABLE_CHUNKS as usize);
        let slots = chunks * CHUNK_PAGES as usize;
        let is_right = self.fingerprints.len() == slots * size_of::<Fingerprint>();
        require(is_right, "the fingerprints do not match the chunks")?;
        let lens = (0..chunks)
            .step_by(per_table)
            .map(|first| per_table.min(chunks - first) * size_of::<ChunkRecord>());
        require(self.tables.iter().map(Part::len).eq(lens), "the tables do not match the chunks")
    }
}

/// The bodies of the known sections, in the order of [`TAGS`]. An absent section is empty.
fn sections(mut rest: &[u8]) -> Result<[&[u8]; TAGS.len()], Flaw> {
    const CUT_SHORT: Flaw = Flaw::Malformed("a section is cut short");
    let mut bodies = [None; TAGS.len()];
    while !rest.is_empty() {
        let (head, tail) = <[U32; 2]>::read_from_prefix(rest).map_err(|_| CUT_SHORT)?;
        let [tag, len] = head.map(U32::get);
        let body;
        (body, rest) = tail.split_at_checked(len as usize).ok_or(CUT_SHORT)?;
        match TAGS.iter().position(|&known| known == tag) {
            Some(index) => require(bodies[index].replace(body).is_none(), "a section repeats")?,
            None if tag & OPTIONAL != 0 => {}
            None => return Err(Flaw::Unknown("manifest section", tag)),
        }
    }
    Ok(bodies.map(Option::unwrap_or_default))
}

fn encode_pages(pages: &[u32]) -> Vec<u8> {
    pages.iter().flat_map(|page| page.to_le_bytes()).collect()
}

fn decode_pages(body: &[u8]) -> Result<Vec<u32>, Flaw> {
    Ok(records::<U32>(body)?.iter().map(|page| page.get()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: Range<u64> = 4096..4 * 4096;

    fn sample() -> Manifest {
        let part =
            |offset: u64, len: u32| Part { hash: [1; 32], offset: offset.into(), len: len.into() };
        Manifest {
            pages: 5000,
            is_compressed: true,
            own_pages: 2,
            chunks: 1,
            fingerprints: part(8192, 128),
            state: b"state".to_vec(),
            working_set: vec![5, 0],
            written: vec![5],
            links: vec![Link { id: [2; 32], pages: 3.into() }],
            maps: vec![MapRecord { part: part(9000, 24), number: 1.into() }],
            tables: vec![part(10000, 48)],
            base: Some(Base {
                id: Id([2; 32]),
                pages: 4500,
                changed: PageRuns::from_iter([1, 4999]),
            }),
        }
    }

    #[test]
    fn only_optional_unknown_sections_are_skipped() {
        let with = |tag: u32| [[tag, 4, 0].map(U32::new).as_bytes(), &sample().encode()].concat();
        assert_eq!(Manifest::decode(&with(OPTIONAL | 99), &DATA), Ok(sample()));
        assert_eq!(Manifest::decode(&with(9), &DATA), Err(Flaw::Unknown("manifest section", 9)));
    }

    #[test]
    fn a_far_base_is_in_a_section_that_older_readers_skip() {
        let mut manifest = sample();
        manifest.base.as_mut().unwrap().changed =
            (0..5000).filter(|page| page % 1000 != 3).collect();
        let encoded = manifest.encode();
        let [.., base, far_base, _written] = sections(&encoded).unwrap();
        assert_eq!((base.len(), far_base.len()), (0, 36 + 6 * 8));
        assert_eq!(Manifest::decode(&encoded, &DATA), Ok(manifest));
    }

    #[test]
    fn whatever_decodes_stays_in_bounds() {
        let intact = sample().encode();
        for (at, value) in (0..intact.len()).flat_map(|at| (0..=255).map(move |v| (at, v))) {
            let mut encoded = intact.clone();
            encoded[at] = value;
            let Ok(manifest) = Manifest::decode(&encoded, &DATA) else { continue };
            let mut changed = manifest.base.iter().flat_map(|base| base.changed.pages());
            assert!(changed.all(|page| page < manifest.pages));
            let mut named = manifest.working_set.iter().chain(&manifest.written);
            assert!(named.all(|&page| page < manifest.pages));
            for map in &manifest.maps {
                assert!(!manifest.span(map).is_empty() && map.part.range().end <= DATA.end);
            }
            assert_eq!(manifest.tables.len() as u32, manifest.chunks.div_ceil(TABLE_CHUNKS));
        }
    }
}
