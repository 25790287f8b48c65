//! The choices behind [`Mode::Auto`](crate::Mode::Auto).

use std::fs::File;

use crate::flat;
use crate::format::Reader;
use crate::mapping::Mapping;

/// Up to 4 MiB, reading all of a snapshot costs less than setting up a lazy restore.
const ALWAYS_READ_PAGES: usize = 1024;
/// Asking about every page would cost more than the rest of the restore.
const SAMPLED_PAGES: usize = 8;

/// Whether reading every stored page is the cheapest way, when the flat copy is of no use.
pub fn is_small(reader: &Reader) -> bool {
    reader.stored_pages() <= ALWAYS_READ_PAGES
}

/// The flat copy and a mapping of it, unless touching the working set would mostly wait for the disk.
pub fn map_if_cached(reader: &Reader) -> Option<(File, Mapping)> {
    let file = flat::existing(reader)?;
    let mapping = Mapping::private(&file, reader.manifest.pages).ok()?;
    let is_stored = |page: &&u32| reader.extent_of(**page).is_some();
    let working_set = &reader.manifest.working_set;
    let sample = working_set.iter().step_by(working_set.len().div_ceil(SAMPLED_PAGES).max(1));
    let (cached, cold): (Vec<u32>, Vec<u32>) =
        sample.filter(is_stored).partition(|&&page| mapping.is_cached(page));
    (cached.len() >= cold.len()).then_some((file, mapping))
}
