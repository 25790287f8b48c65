//! Decides where each page of a draft goes, and writes those that go in the new file.
//!
//! Of the parent it reads the maps, and otherwise only what concerns the pages that it visits.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::sources::Sources;
use super::{Draft, donors};
use crate::flat::Nearest;
use crate::format::{
    CHUNK_PAGES, Extent, Fingerprint, Layer, Link, Outline, Place, Writer, fingerprint,
};
use crate::{Error, PAGE_SIZE, Pages, Result};

type Page = [u8; PAGE_SIZE];

const ZEROS: Page = [0; PAGE_SIZE];

/// After so many new pages in a row, a layer stores the next even if it has an equal one. That takes
/// little room, and saves each restore two mappings.
const LONG_RUN: u32 = 256;

/// What a written file needs beside it.
pub struct Packed {
    pub links: Vec<Arc<Layer>>,
    pub base: Option<Nearest>,
}

/// Writes `draft`, which has been checked, to the empty `file`.
pub fn pack(draft: Draft<'_>, file: &File, path: &Path) -> Result<Packed> {
    let is_layer = draft.parent.is_some();
    let mut packer = Packer::new(draft, file, path)?;
    let (working_set, hot, cold) = packer.order();
    packer.find_donors(&cold, file)?;
    packer.each(&hot, |packer, page, given| packer.visit(page, given, true))?;
    // No chunk mixes the two kinds, so a prefetch reads the working set and nothing else.
    packer.writer.end_chunk()?;
    packer.each(&cold, |packer, page, given| packer.visit(page, given, false))?;
    let packed = packer.finish(working_set)?;
    if is_layer {
        // Without its seal, it is only checked more often.
        let _ = seal(file, path);
    }
    Ok(packed)
}

fn seal(file: &File, path: &Path) -> io::Result<()> {
    Layer::from_file(file.try_clone()?, path).map_err(io::Error::other)?.seal()
}

struct Packer<'a> {
    draft: Draft<'a>,
    writer: Writer<'a>,
    sources: Sources,
    /// The parent's extents, in address order.
    inherited: Vec<Extent>,
    parents_copy: Option<Nearest>,
    /// The slots of the new file, by the whole hash of their pages.
    stored: HashMap<blake3::Hash, u32>,
    /// The pages that were stored last, as far back as they adjoin and no two were equal.
    run: Pages,
    offered: HashMap<Fingerprint, Place>,
    /// The pages that are no longer where the parent has them. `None` is zero.
    moved: Vec<(u32, Option<Place>)>,
    /// The pages whose contents differ from the parent's.
    changed: Vec<u32>,
}

impl<'a> Packer<'a> {
    fn new(draft: Draft<'a>, file: &'a File, path: &'a Path) -> Result<Self> {
        let parent = draft.parent;
        let inherited = parent.map(|it| it.extents_in(0..it.manifest.pages)).transpose()?;
        Ok(Self {
            writer: Writer::new(file, path, draft.compresses()),
            sources: parent.map(|it| Sources::of(it, &draft)).unwrap_or_default(),
            inherited: inherited.into_iter().flatten().map(Sources::inherit).collect(),
            parents_copy: parent.filter(|_| !draft.stands_alone).and_then(Nearest::however_far),
            stored: HashMap::new(),
            run: 0..0,
            offered: HashMap::new(),
            moved: Vec::new(),
            changed: Vec::new(),
            draft,
        })
    }

    /// The working set; its pages in the order to visit them; and the other pages to visit.
    fn order(&self) -> (Vec<u32>, Vec<u32>, Vec<u32>) {
        let inherited = self.draft.parent.map(|parent| &parent.manifest.working_set[..]);
        let mut working_set = self.draft.working_set.or(inherited).unwrap_or_default().to_vec();
        let mut is_hot = HashSet::new();
        working_set.retain(|&page| is_hot.insert(page));
        // Nearly first-touch order, but with neighbours in one extent.
        let mut hot = working_set.clone();
        hot.chunks_mut(CHUNK_PAGES as usize).for_each(<[u32]>::sort_unstable);

        let absorbed = self.inherited.iter().filter(|it| self.sources.is_absorbed(it.place.layer));
        let mut cold = self.draft.given.clone();
        cold.extend(absorbed.flat_map(|extent| extent.pages.clone()));
        cold.retain(|page| !is_hot.contains(page));
        cold.sort();
        cold.dedup();
        (working_set, hot, cold)
    }

    /// A donor is judged by all that it saves, so this takes a pass of its own over the pages.
    fn find_donors(&mut self, pages: &[u32], file: &File) -> Result<()> {
        if self.draft.donors.is_empty() {
            return Ok(());
        }
        let mut wanted = HashSet::new();
        self.each(pages, |packer, page, given| {
            if let Some(data) = given.filter(|data| **data != ZEROS) {
                let (print, old) = (fingerprint(&blake3::hash(data)), packer.old_place(page));
                if !old.is_some_and(|old| packer.sources.has_fingerprint(old, print)) {
                    wanted.insert(print);
                }
            }
            Ok(())
        })?;
        self.offered = donors::choose(&self.draft.donors, file, &wanted, &mut self.sources);
        Ok(())
    }

    /// Calls `visit` with each of `pages`, and with the content of those that were given.
    fn each(
        &mut self,
        pages: &[u32],
        mut visit: impl FnMut(&mut Self, u32, Option<&Page>) -> Result<()>,
    ) -> Result<()> {
        let mut given = pages.to_vec();
        given.retain(|page| self.draft.given.binary_search(page).is_ok());
        let mut room = vec![0; given.len().min(Draft::MAX_BATCH) * PAGE_SIZE];
        let mut pages = pages.iter().copied();
        for batch in given.chunks(Draft::MAX_BATCH) {
            let contents = &mut room[..batch.len() * PAGE_SIZE];
            (self.draft.copy_out)(batch, contents)
                .map_err(Error::system("read the memory to snapshot"))?;
            for (&next, data) in batch.iter().zip(contents.as_chunks().0) {
                let mut before = pages.by_ref().take_while(|&page| page != next);
                before.try_for_each(|page| visit(self, page, None))?;
                visit(self, next, Some(data))?;
            }
        }
        pages.try_for_each(|page| visit(self, page, None))
    }

    fn visit(&mut self, page: u32, given: Option<&Page>, is_hot: bool) -> Result<()> {
        let old = self.old_place(page);
        let must_move = is_hot && self.draft.working_set.is_some()
            || old.is_some_and(|old| self.sources.is_absorbed(old.layer));
        let mut inherited;
        let data = match (given, old) {
            (Some(data), _) if self.differs(page, old, data) => {
                self.changed.push(page);
                data
            }
            (Some(data), _) if must_move => data,
            (None, Some(old)) if must_move => {
                inherited = ZEROS;
                inherited.copy_from_slice(self.sources.read(old)?);
                &inherited
            }
            _ => return Ok(()),
        };
        let place = (*data != ZEROS).then(|| self.place(page, data, is_hot)).transpose()?;
        self.moved.push((page, place));
        Ok(())
    }

    fn old_place(&self, page: u32) -> Option<Place> {
        let extent =
            self.inherited.get(self.inherited.partition_point(|it| it.pages.end <= page))?;
        extent.pages.contains(&page).then(|| extent.place_of(page))
    }

    /// Whether `data` is not known to be what the parent has in `page`.
    fn differs(&mut self, page: u32, old: Option<Place>, data: &Page) -> bool {
        let Some(old) = old else { return *data != ZEROS };
        match &self.parents_copy {
            // Several times quicker than hashing.
            Some(copy) if copy.base.covers(page) => !copy.holds(page, data),
            _ => {
                !self.sources.has_fingerprint(old, fingerprint(&blake3::hash(data)))
                    || !self.sources.holds(old, data)
            }
        }
    }

    /// Finds a slot that holds `data`, or fills one.
    fn place(&mut self, page: u32, data: &Page, is_hot: bool) -> Result<Place> {
        let hash = blake3::hash(data);
        let start = if self.run.end == page { self.run.start } else { page };
        if let Some(&slot) = self.stored.get(&hash) {
            if page - start < LONG_RUN || self.draft.parent.is_none() {
                return Ok(Place { layer: 0, slot });
            }
            self.run = page + 1..page + 1;
            return Ok(Place { layer: 0, slot: self.writer.push(data, fingerprint(&hash))? });
        }
        if let Some(&place) = self.offered.get(&fingerprint(&hash))
            && !is_hot
            && self.sources.holds(place, data)
        {
            return Ok(place);
        }
        let slot = self.writer.push(data, fingerprint(&hash))?;
        self.stored.insert(hash, slot);
        self.run = start..page + 1;
        Ok(Place { layer: 0, slot })
    }

    fn finish(mut self, working_set: Vec<u32>) -> Result<Packed> {
        let base = self.base();
        self.moved.sort_by_key(|&(page, _)| page);
        let mut extents = overlay(self.inherited, &self.moved);

        // Only the files that still hold something are linked, so they are numbered afresh.
        let mut counts = vec![0; 1 + self.sources.layers().len()];
        for Extent { pages, place } in &extents {
            counts[usize::from(place.layer)] += pages.len() as u32;
        }
        let (mut numbers, mut layers, mut links) = (vec![0], Vec::new(), Vec::new());
        for (layer, &pages) in self.sources.layers().iter().zip(&counts[1..]) {
            if pages > 0 {
                layers.push(layer.clone());
                links.push(Link { id: layer.id().0, pages: pages.into() });
            }
            numbers.push(links.len() as u16);
        }
        for Extent { place, .. } in &mut extents {
            place.layer = numbers[usize::from(place.layer)];
        }

        // A far base is worth its room only for as long as the snapshot has pages of it.
        let is_linked = |copy: &Nearest| layers.iter().any(|layer| layer.id() == copy.base.id);
        let base = base.filter(|copy| copy.base.is_near() || is_linked(copy));

        self.writer.finish(Outline {
            pages: (self.draft.len / PAGE_SIZE) as u32,
            own_pages: counts[0],
            state: self.draft.state.to_vec(),
            working_set,
            written: self.draft.written_pages(),
            links,
            extents,
            base: base.as_ref().map(|copy| copy.base.clone()),
        })?;
        Ok(Packed { links: layers, base })
    }

    /// The parent's flat copy, if it can serve the new snapshot too.
    fn base(&mut self) -> Option<Nearest> {
        let mut copy = self.parents_copy.take()?;
        copy.base.changed.add(self.changed.drain(..));
        let is_replaced = self.draft.replaces_parent && self.draft.parent?.id() == copy.base.id;
        // A compressed snapshot should not keep so large a file alive.
        (!is_replaced && !self.draft.compresses()).then_some(copy)
    }
}

/// The extents that result when pages move out of `inherited`. All three are in address order.
fn overlay(inherited: Vec<Extent>, moved: &[(u32, Option<Place>)]) -> Vec<Extent> {
    let placed = moved.iter().filter_map(|&(page, place)| Some((page, place?)));
    let mut extents =
        Vec::from_iter(placed.map(|(page, place)| Extent { pages: page..page + 1, place }));
    for extent in inherited {
        let (mut start, end) = (extent.pages.start, extent.pages.end);
        let later = moved[moved.partition_point(|&(page, _)| page < start)..].iter();
        for hole in later.map(|&(page, _)| page).take_while(|&page| page < end).chain([end]) {
            extents.extend((start < hole).then(|| extent.part(start..hole)));
            start = hole + 1;
        }
    }
    extents.sort_by_key(|extent| extent.pages.start);
    extents
}
