//! The choice behind [`Mode::Auto`](crate::Mode::Auto).

use crate::flat;
use crate::format::Reader;
use crate::mapping::Mapping;

/// Up to 4 MiB, a copy costs less than the faults of even a short run.
const ALWAYS_COPIED_PAGES: usize = 1024;
/// Copies are not shared between restores, so past 32 MiB the memory matters more than the time.
const MOST_COPIED_PAGES: usize = 8192;
/// A guest's first touch of a mapped page costs about as much as copying and checking this many.
const COPIES_PER_FAULT: usize = 10;
/// Asking about every page would cost more than the rest of the restore.
const SAMPLED_PAGES: usize = 32;

/// Whether copying every stored page is cheaper than faulting the working set in.
pub fn prefers_copy(reader: &Reader) -> bool {
    let worth = reader.manifest.working_set.len() * COPIES_PER_FAULT;
    reader.stored_pages() <= worth.clamp(ALWAYS_COPIED_PAGES, MOST_COPIED_PAGES)
}

/// A mapping of the flat copy, unless touching the working set would mostly wait for the disk.
pub fn map_if_cached(reader: &Reader) -> Option<Mapping> {
    let mapping = Mapping::private(&flat::existing(reader)?, reader.manifest.pages).ok()?;
    let working_set = &reader.manifest.working_set;
    let sample = working_set.iter().step_by(working_set.len().div_ceil(SAMPLED_PAGES).max(1));
    let (cached, cold): (Vec<u32>, Vec<u32>) = sample
        .filter(|&&page| reader.extent_of(page).is_some())
        .partition(|&&page| mapping.is_cached(page));
    (cached.len() >= cold.len()).then_some(mapping)
}
