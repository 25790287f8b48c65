//! Checks the chunks that are about to be mapped, and remembers those that have just passed.
//!
//! A line of layers then costs each restore only its newest one. The page cache is no such memory:
//! any program that reads a damaged file puts it there.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::format::{Buffers, Chunk, Extent, Layer, PageRuns};
use crate::{Error, Id, Result, lock};

/// Too short for a file to leave the page cache, decay, and be read again.
const LIFETIME: Duration = Duration::from_secs(60);

static PASSED: Mutex<Option<Passed>> = Mutex::new(None);

struct Passed {
    since: Instant,
    chunks: Chunks,
}

/// The numbers of chunks, by their layer and its inode.
type Chunks = HashMap<(Id, u64), PageRuns>;

/// Checks the chunks of `layer` that hold `extents`. If it `is_untouched`, those that have passed
/// lately are left out.
pub fn check(layer: &Arc<Layer>, extents: &[Extent], is_untouched: bool) -> Result<()> {
    if extents.is_empty() {
        return Ok(());
    }
    let key = (layer.id(), layer.file.metadata().map_err(Error::file("read", &layer.path))?.ino());
    let known = with_passed(|passed| passed.get(&key).filter(|_| is_untouched).cloned());
    let known = known.unwrap_or_default();
    let numbers = extents.iter().flat_map(Extent::by_chunk).map(|part| part.place.chunk().1);
    let doubtful = BTreeSet::from_iter(numbers.filter(|&number| !known.contains(number)));
    let mut buffers = Buffers::default();
    let read = |&number: &u32| Chunk::new(layer, number, Vec::new())?.read(&mut buffers).map(drop);
    let outcome = doubtful.iter().try_for_each(read);
    with_passed(|passed| match outcome {
        Ok(()) => passed.entry(key).or_default().add(doubtful),
        Err(_) => passed.clear(),
    });
    outcome
}

fn with_passed<T>(work: impl FnOnce(&mut Chunks) -> T) -> T {
    let mut passed = lock(&PASSED);
    passed.take_if(|passed| passed.since.elapsed() > LIFETIME);
    let new = || Passed { since: Instant::now(), chunks: Chunks::new() };
    work(&mut passed.get_or_insert_with(new).chunks)
}
