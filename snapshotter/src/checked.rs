//! Checks the chunks that are about to be mapped, and remembers those that have just passed.
//!
//! A line of layers then costs each restore only its newest one. The page cache is no such memory:
//! any program that reads a damaged file puts it there.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::format::{Buffers, Chunk, Layer};
use crate::{Error, Id, Result, lock};

/// Too short for a file to leave the page cache, decay, and be read again.
const LIFETIME: Duration = Duration::from_secs(60);

static PASSED: Mutex<Option<Passed>> = Mutex::new(None);

struct Passed {
    since: Instant,
    /// The layer, its inode, and the chunk's offset.
    chunks: BTreeSet<(Id, u64, u64)>,
}

/// Checks these chunks of `layer`. If it `is_untouched`, those that have passed lately are left out.
pub fn check(layer: &Layer, chunks: &[Chunk], is_untouched: bool) -> Result<()> {
    if chunks.is_empty() {
        return Ok(());
    }
    let inode = layer.file.metadata().map_err(Error::file("read", &layer.path))?.ino();
    let key = |chunk: &Chunk| (layer.id(), inode, chunk.offset());
    let doubtful = with_passed(|passed| {
        Vec::from_iter(chunks.iter().filter(|it| !is_untouched || !passed.contains(&key(it))))
    });
    let mut buffers = Buffers::default();
    let outcome = doubtful.iter().try_for_each(|chunk| chunk.read(&mut buffers).map(drop));
    with_passed(|passed| match outcome {
        Ok(()) => passed.extend(doubtful.into_iter().map(key)),
        Err(_) => passed.clear(),
    });
    outcome
}

fn with_passed<T>(work: impl FnOnce(&mut BTreeSet<(Id, u64, u64)>) -> T) -> T {
    let mut passed = lock(&PASSED);
    passed.take_if(|passed| passed.since.elapsed() > LIFETIME);
    let new = || Passed { since: Instant::now(), chunks: BTreeSet::new() };
    work(&mut passed.get_or_insert_with(new).chunks)
}
