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

/// Whether copying every stored page is cheaper than faulting the working set in.
pub fn prefers_copy(reader: &Reader) -> bool {
    let worth = reader.manifest.working_set.len() * COPIES_PER_FAULT;
    reader.stored_pages() <= worth.clamp(ALWAYS_COPIED_PAGES, MOST_COPIED_PAGES)
}

/// A mapping of the flat copy, unless touching the working set would mostly wait for the disk.
pub fn map_if_cached(reader: &Reader) -> Option<Mapping> {
    let mapping = Mapping::private(&flat::existing(reader)?, reader.manifest.pages).ok()?;
    let resident = mapping.residency().ok()?;
    let (mut stored, mut cached) = (0, 0);
    for &page in reader.manifest.working_set.iter().filter(|&&p| reader.extent_of(p).is_some()) {
        stored += 1;
        cached += usize::from(resident[page as usize]);
    }
    (2 * cached >= stored).then_some(mapping)
}
