//! The existing files that a new snapshot may leave pages in.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Draft;
use crate::format::{
    Buffers, CHUNK_PAGES, Chunk, Extent, Fingerprint, Layer, MAX_LINKS, Place, Reader,
};
use crate::{Error, PAGE_SIZE, Result, bytes};

/// The most files that a layer goes on needing from its parent. The rest of the limit is for donors.
const MAX_INHERITED: usize = MAX_LINKS / 2;
/// So many files of about one size are merged, as each costs every save and restore some time.
const MERGED_FILES: usize = 4;
/// The most pages that one layer takes over for that reason: 24 MiB.
const MOST_MERGED_PAGES: u32 = 6144;
/// A working set scatters neighbouring pages over many chunks, which are then read by turns.
const CACHED_CHUNKS: usize = 64;

/// The parent's files in their order, then donors. A [`Place`] counts them from 1, as 0 is the new file.
#[derive(Default)]
pub struct Sources {
    layers: Vec<Arc<Layer>>,
    /// Those that are only copied from, so that the new snapshot does not need them.
    absorbed: Vec<u16>,
    /// Unpacked chunks, the latest first.
    cache: VecDeque<((u16, u32), Vec<u8>)>,
    buffers: Buffers,
}

impl Sources {
    /// A long line of layers absorbs the files that hold the least, so it never needs too many.
    pub fn of(parent: &Reader, draft: &Draft<'_>) -> Self {
        let mut by_use = Vec::from_iter((1..).zip(parent.manifest.pages_by_layer()));
        let replaced = draft.replaces_parent.then(|| by_use.remove(0));
        by_use.sort_by_key(|&(_, pages)| std::cmp::Reverse(pages));
        let kept = if draft.stands_alone { 0 } else { MAX_INHERITED };
        let surplus = by_use.split_off(kept.min(by_use.len()));
        // Other snapshots share the base's file, and its flat copy goes with it.
        let base = parent.manifest.base.as_ref().map(|base| base.id);
        by_use.retain(|&(layer, _)| Some(parent.layers[usize::from(layer) - 1].id()) != base);
        let absorbed = surplus.iter().chain(to_merge(&by_use)).chain(&replaced);
        let absorbed = absorbed.map(|&(layer, _)| layer).collect();
        Self { layers: parent.layers.clone(), absorbed, ..Self::default() }
    }

    /// One of the parent's extents, with its file numbered as it is here.
    pub fn inherit(Extent { pages, place }: Extent) -> Extent {
        Extent { pages, place: Place { layer: place.layer + 1, ..place } }
    }

    pub fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    pub fn is_absorbed(&self, layer: u16) -> bool {
        self.absorbed.contains(&layer)
    }

    pub fn number_of(&self, layer: &Layer) -> Option<u16> {
        (1..)
            .zip(&self.layers)
            .find(|(_, known)| known.id() == layer.id())
            .map(|(number, _)| number)
    }

    /// The number of a donor's file, which is added if it is sound. `None` if it cannot be used.
    pub fn admit(&mut self, layer: &Arc<Layer>) -> Option<u16> {
        let has_room = self.layers.len() - self.absorbed.len() < MAX_LINKS;
        // Damage anywhere in it would be ours too, and making a snapshot again would not mend it.
        if self.number_of(layer).is_none() && has_room && layer.verify().is_ok() {
            self.layers.push(layer.clone());
        }
        self.number_of(layer).filter(|&number| !self.is_absorbed(number))
    }

    pub fn has_fingerprint(&self, place: Place, fingerprint: Fingerprint) -> bool {
        self.layer(place).fingerprint(place.slot).is_ok_and(|found| found == fingerprint)
    }

    /// Whether the slot can be read, and holds `data`.
    pub fn holds(&mut self, place: Place, data: &[u8]) -> bool {
        self.read(place).is_ok_and(|found| found == data)
    }

    /// The page in a slot, checked.
    pub fn read(&mut self, place: Place) -> Result<&[u8]> {
        let key @ (_, number) = place.chunk();
        let cached = self.cache.iter().position(|(cached, _)| *cached == key);
        let entry = match cached.and_then(|index| self.cache.remove(index)) {
            Some(entry) => entry,
            None => {
                let chunk = Chunk::new(self.layer(place), number, Vec::new())?;
                (key, chunk.read(&mut self.buffers)?.to_vec())
            }
        };
        self.cache.truncate(CACHED_CHUNKS - 1);
        self.cache.push_front(entry);
        let start = bytes(place.slot % CHUNK_PAGES);
        self.cache[0].1.get(start..start + PAGE_SIZE).ok_or_else(|| {
            Error::damaged(&self.layer(place).path, "a page is placed in an empty slot")
        })
    }

    fn layer(&self, place: Place) -> &Arc<Layer> {
        &self.layers[usize::from(place.layer) - 1]
    }
}

/// Of files with their numbers of pages, the largest first: those that are due to become one. A page
/// is then copied about once each time that its line of layers grows fourfold.
fn to_merge(files: &[(u16, u32)]) -> &[(u16, u32)] {
    let size = |&(_, pages): &(u16, u32)| pages.max(1).ilog(MERGED_FILES as u32);
    let is_due = |rest: &&[(u16, u32)]| {
        rest.get(MERGED_FILES - 1).is_some_and(|last| size(last) == size(&rest[0]))
            && rest.iter().map(|&(_, pages)| pages).sum::<u32>() <= MOST_MERGED_PAGES
    };
    (0..files.len()).map(|first| &files[first..]).find(is_due).unwrap_or_default()
}
