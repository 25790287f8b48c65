//! Lays the pages in which a snapshot differs from its base over a mapping of the base's flat copy.
//!
//! Most are mapped from the files that store them. So a restore costs by the number of runs of
//! such pages and not by their size, and restores share them.

use std::cmp::Reverse;

use crate::budget::{Allowance, MAPPED_RUNS};
use crate::format::{Base, Buffers, CHUNK_PAGES, Extent, Layer, MAX_CHANGED_PAGES, Reader};
use crate::mapping::Mapping;
use crate::{Pages, Result, bytes, checked};

/// The most runs that one restore maps.
const MOST_RUNS: usize = 1024;
/// How many of a file's runs are looked for in the page cache.
const SAMPLED_RUNS: usize = 4;

/// Neighbouring pages that come from one place.
enum Run {
    Zeros(Pages),
    Stored(Extent),
}

impl Run {
    fn pages(&self) -> &Pages {
        let (Self::Zeros(pages) | Self::Stored(Extent { pages, .. })) = self;
        pages
    }
}

/// A plan for one restore.
pub struct Overlay<'a> {
    reader: &'a Reader,
    /// Each with its offset in its file.
    mapped: Vec<(Run, u64)>,
    copied: Vec<Run>,
}

impl<'a> Overlay<'a> {
    /// `None` if so much would have to be copied that a new flat copy is the better way.
    pub fn plan(reader: &'a Reader, base: &Base) -> Result<Option<Self>> {
        let mut runs = changed_runs(reader, base)?;
        runs.sort_by_key(|run| Reverse(run.pages().len()));
        let mut plan = Self { reader, mapped: Vec::new(), copied: Vec::new() };
        for run in runs {
            let is_short = run.pages().len() < CHUNK_PAGES as usize;
            let offset = match &run {
                _ if plan.mapped.len() == MOST_RUNS => None,
                Run::Zeros(_) => (!is_short).then_some(0),
                // Scattered pages that have only just changed are likely to be written again.
                Run::Stored(extent) if is_short && extent.place.layer == 0 => None,
                Run::Stored(extent) => {
                    reader.layers[usize::from(extent.place.layer)].offset_of(extent)?
                }
            };
            match offset {
                Some(offset) => plan.mapped.push((run, offset)),
                None => plan.copied.push(run),
            }
        }
        Ok((plan.copied_pages() <= MAX_CHANGED_PAGES).then_some(plan))
    }

    /// How many pages the restore will have to itself.
    pub fn copied_pages(&self) -> usize {
        self.copied.iter().map(|run| run.pages().len()).sum()
    }

    /// `None` if the process has too many mappings already.
    pub fn allowance(&self) -> Option<Allowance> {
        MAPPED_RUNS.take(self.mapped.len())
    }

    /// `mapping` holds the base's memory, and has not been used. Throw it away if this fails.
    pub fn apply(self, mapping: &mut Mapping) -> Result<()> {
        let (layers, mut views) = (&self.reader.layers, Vec::new());
        let mut by_layer = vec![Vec::new(); layers.len()];
        for (run, offset) in self.mapped {
            match run {
                Run::Zeros(pages) => mapping.make_anonymous(pages)?,
                Run::Stored(extent) => {
                    let layer = usize::from(extent.place.layer);
                    views.push((extent.pages.clone(), &layers[layer].file, offset));
                    by_layer[layer].push(extent);
                }
            }
        }
        mapping.replace_by_files(views)?;
        for (layer, extents) in layers.iter().zip(by_layer) {
            let is_untouched = !extents.is_empty() && is_untouched(layer, &extents, mapping);
            checked::check(layer, &extents, is_untouched)?;
        }

        let (memory, mut stored) = (mapping.as_mut_slice(), Vec::new());
        for run in self.copied {
            match run {
                Run::Zeros(pages) => memory[bytes(pages.start)..bytes(pages.end)].fill(0),
                Run::Stored(extent) => stored.push(extent),
            }
        }
        let mut buffers = Buffers::default();
        let chunks = self.reader.chunks_for(&stored)?;
        chunks.iter().try_for_each(|chunk| chunk.read_into(memory, &mut buffers))
    }
}

fn changed_runs(reader: &Reader, base: &Base) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for changed in base.changed.runs() {
        let (mut next, end) = (changed.start, changed.end);
        for extent in reader.extents_in(next..end)? {
            let pages = extent.pages.start.max(next)..extent.pages.end.min(end);
            runs.push(Run::Zeros(next..pages.start));
            next = pages.end;
            runs.push(Run::Stored(extent.part(pages)));
        }
        runs.push(Run::Zeros(next..end));
    }
    runs.retain(|run| !run.pages().is_empty());
    Ok(runs)
}

/// Whether the file has not been written to, and seems to be in the page cache.
fn is_untouched(layer: &Layer, mapped: &[Extent], mapping: &Mapping) -> bool {
    let mut sample = mapped.iter().step_by(mapped.len().div_ceil(SAMPLED_RUNS));
    layer.is_sealed() && sample.all(|it| mapping.is_cached(it.pages.start.midpoint(it.pages.end)))
}
