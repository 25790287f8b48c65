//! Images that keep most of their file data in older images.
//!
//! Such an image is a row of files, each starting at a multiple of [`LAYER_ALIGNMENT`]. The first
//! has all the metadata and the new data, and the others are used only for their data. Joined, with
//! zeros between them, they are an ordinary EROFS image.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::format::BLOCK;
use crate::{Content, Error, Result, Tree};

/// The size of a huge page, so that a layer can be mapped in those wherever it stands.
pub const LAYER_ALIGNMENT: u64 = 2 << 20;

/// Each run is a mapping of its own on the host.
const MAX_RUNS: usize = 64;
const MAX_BASES: usize = 15;

/// An older image, or layer, that a new one uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Base {
    /// Its place among those that were offered.
    pub index: usize,
    /// The bytes that are used, in whole pages. The rest is of files that have been removed, and of
    /// old metadata: show a guest zeros there.
    pub used: Vec<Range<u64>>,
}

/// Where each of some layers starts, given their lengths, and then where one more would.
pub fn layer_starts(lengths: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut starts = vec![0_u64];
    for len in lengths {
        let end = starts[starts.len() - 1].saturating_add(len);
        starts.push(end.checked_next_multiple_of(LAYER_ALIGNMENT).unwrap_or(u64::MAX));
    }
    starts
}

impl Tree {
    /// The open files that its content is read from. Only these can be the bases of its image.
    pub fn open_files(&self) -> Vec<&File> {
        let places = self.walk("/").filter_map(|(_, node)| node.content()?.place());
        let files: HashMap<_, _> = places.map(|(file, _)| (Arc::as_ptr(file), &**file)).collect();
        files.into_values().collect()
    }
}

/// The bases that a tree's image will use.
#[derive(Default)]
pub(super) struct Bases {
    /// Each with its length.
    pub kept: Vec<(Base, u64)>,
    /// Which of `kept` each of the tree's open files is.
    sources: HashMap<*const File, usize>,
}

impl Bases {
    /// Keeps those of `offered` of which `tree` still uses a quarter.
    pub fn choose(tree: &Tree, offered: &[&File]) -> Result<Self> {
        let status = |file: &File| file.metadata().map_err(Error::io("read an older image"));
        let offered = offered.iter().map(|file| status(file)).collect::<Result<Vec<_>>>()?;
        let mut sources = HashMap::new();
        let mut used = vec![Vec::new(); offered.len()];
        for content in tree.walk("/").filter_map(|(_, node)| node.content()) {
            let Some((file, offset)) = content.place() else { continue };
            let index = *sources.entry(Arc::as_ptr(file)).or_insert_with(|| {
                let own = status(file).ok()?;
                offered.iter().position(|it| (it.dev(), it.ino()) == (own.dev(), own.ino()))
            });
            let end = (offset + content.len()).next_multiple_of(BLOCK as u64);
            index.into_iter().for_each(|index| used[index].push(offset..end));
        }

        let bases =
            used.into_iter().enumerate().map(|(index, used)| Base { index, used: join(used) });
        let size = |base: &Base| base.used.iter().map(|run| run.end - run.start).sum::<u64>();
        let mut kept = Vec::from_iter(
            bases.map(|base| (offered[base.index].len(), base)).filter_map(|(len, base)| {
                let is_whole_pages =
                    base.used.iter().all(|run| run.start.is_multiple_of(BLOCK as u64));
                // The padding before each large file begins a run too.
                let gaps =
                    base.used.iter().filter(|run| !run.start.is_multiple_of(LAYER_ALIGNMENT));
                let pays = size(&base) >= len.div_ceil(4).max(1) && gaps.count() <= MAX_RUNS;
                (pays && is_whole_pages).then_some((base, len))
            }),
        );
        kept.sort_by_key(|(base, _)| std::cmp::Reverse(size(base)));
        kept.truncate(MAX_BASES);
        let among_kept = |index| kept.iter().position(|(base, _)| Some(base.index) == index);
        let sources = sources.into_iter().filter_map(|(file, it)| Some((file, among_kept(it)?)));
        Ok(Self { sources: sources.collect(), kept })
    }

    /// Which of those kept holds `content`, and at what offset.
    pub fn find(&self, content: &Content) -> Option<(usize, u64)> {
        let (file, offset) = content.place()?;
        Some((*self.sources.get(&Arc::as_ptr(file))?, offset))
    }
}

fn join(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}
