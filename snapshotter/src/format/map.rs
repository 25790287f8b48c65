//! Maps, which say where the pages of one span of the memory are stored.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{CHUNK_PAGES, Flaw, MAP_PAGES, records, require};
use crate::{Pages, Result};

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct ExtentRecord {
    page: U32,
    slot: U32,
    count: U16,
    layer: U16,
}

const _: () = assert!(size_of::<ExtentRecord>() == 12);

/// Where one page is stored.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Place {
    /// 0 for the snapshot's own file, and from 1 for its links.
    pub layer: u16,
    pub slot: u32,
}

impl Place {
    /// The layer, and the number of the chunk in it.
    pub fn chunk(self) -> (u16, u32) {
        (self.layer, self.slot / CHUNK_PAGES)
    }
}

/// Pages that are adjacent both in memory and in one file's slots.
#[derive(Clone, Debug, PartialEq)]
pub struct Extent {
    pub pages: Pages,
    /// That of the first page.
    pub place: Place,
}

impl Extent {
    /// Where `page` is stored, or would be if the extent went on as far.
    pub fn place_of(&self, page: u32) -> Place {
        Place { slot: self.place.slot + (page - self.pages.start), ..self.place }
    }

    /// The part that holds `pages`, which lie inside.
    pub fn part(&self, pages: Pages) -> Self {
        Self { place: self.place_of(pages.start), pages }
    }

    /// The part that shares a chunk with `page`.
    pub fn around(&self, page: u32) -> Self {
        let before = self.place_of(page).slot % CHUNK_PAGES;
        let start = self.pages.start.max(page.saturating_sub(before));
        self.part(start..self.pages.end.min(page + (CHUNK_PAGES - before)))
    }

    /// Cuts it where it passes from one chunk to the next.
    pub fn by_chunk(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.around(self.pages.start)), |Self { pages, .. }| {
            (pages.end < self.pages.end).then(|| self.around(pages.end))
        })
    }
}

/// Encodes extents, given in address order, as maps with their numbers. Neighbours are joined.
pub fn encode(extents: &[Extent]) -> Vec<(u32, Vec<u8>)> {
    let mut maps = Vec::<(u32, Vec<u8>)>::new();
    let continues =
        |a: &Extent, b: &Extent| a.pages.end == b.pages.start && a.place_of(a.pages.end) == b.place;
    for run in extents.chunk_by(continues) {
        let (mut page, end) = (run[0].pages.start, run[run.len() - 1].pages.end);
        while page < end {
            let (number, Place { layer, slot }) = (page / MAP_PAGES, run[0].place_of(page));
            let count = end.min((number + 1) * MAP_PAGES) - page;
            let record = ExtentRecord {
                page: page.into(),
                slot: slot.into(),
                count: (count as u16).into(),
                layer: layer.into(),
            };
            match maps.last_mut() {
                Some((last, map)) if *last == number => map.extend(record.as_bytes()),
                _ => maps.push((number, record.as_bytes().to_vec())),
            }
            page += count;
        }
    }
    maps
}

/// Decodes the map of `span` in a snapshot that has this many `layers`, its own file included.
pub(super) fn decode(encoded: &[u8], span: Pages, layers: usize) -> Result<Vec<Extent>, Flaw> {
    let mut free = span.start;
    let decode = |record: &ExtentRecord| {
        let (start, count) = (record.page.get(), u32::from(record.count.get()));
        let place = Place { layer: record.layer.get(), slot: record.slot.get() };
        let inside = count > 0 && start.saturating_add(count) <= span.end;
        require(inside && place.slot.checked_add(count).is_some(), "an extent is out of range")?;
        require(free <= start, "extents overlap or are out of order")?;
        require(usize::from(place.layer) < layers, "an extent names no layer")?;
        free = start + count;
        Ok(Extent { pages: start..free, place })
    };
    records(encoded)?.iter().map(decode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extent(pages: Pages, layer: u16, slot: u32) -> Extent {
        Extent { pages, place: Place { layer, slot } }
    }

    #[test]
    fn extents_are_joined_and_then_cut_at_the_edge_of_a_map() {
        let maps = encode(&[extent(4000..4090, 1, 7), extent(4090..4100, 1, 97)]);
        let [(0, first), (1, second)] = &maps[..] else { panic!("{maps:?}") };
        assert_eq!(decode(first, 0..4096, 2), Ok(vec![extent(4000..4096, 1, 7)]));
        assert_eq!(decode(second, 4096..4100, 2), Ok(vec![extent(4096..4100, 1, 103)]));
    }

    #[test]
    fn extents_are_cut_at_the_edges_of_chunks() {
        let parts = Vec::from_iter(extent(1..21, 0, 14).by_chunk());
        assert_eq!(parts, [extent(1..3, 0, 14), extent(3..19, 0, 16), extent(19..21, 0, 32)]);
    }

    #[test]
    fn whatever_decodes_stays_in_bounds() {
        let (_, intact) = encode(&[extent(1..3, 0, u32::MAX - 9), extent(5..40, 1, 0)]).remove(0);
        for (at, value) in (0..intact.len()).flat_map(|at| (0..=255).map(move |v| (at, v))) {
            let mut encoded = intact.clone();
            encoded[at] = value;
            let Ok(extents) = decode(&encoded, 0..50, 2) else { continue };
            let parts = Vec::from_iter(extents.iter().flat_map(Extent::by_chunk));
            assert!(parts.is_sorted_by(|a, b| a.pages.end <= b.pages.start));
            assert!(parts.iter().all(|part| part.pages.end <= 50 && part.place.layer < 2));
        }
    }
}
