//! Where on the disk a file's pages are.

use crate::prelude::*;

/// Runs of the disk's pages, by the index in the file of each one's first.
#[derive(Default)]
pub struct Extents(BTreeMap<u64, Range<u32>>);

impl Extents {
    pub fn has(&self, index: u64) -> bool {
        self.holding(index).is_some()
    }

    /// The places of the first of `pages`, and of the next ones as far as they adjoin it.
    pub fn find(&self, pages: Range<u64>) -> Option<Range<u32>> {
        let (first, run) = self.holding(pages.start)?;
        let start = run.start + (pages.start - first) as u32;
        Some(start..start + (pages.end - pages.start).min((run.end - start).into()) as u32)
    }

    /// The index of the first page from `first` on that has a place.
    pub fn next(&self, first: u64) -> Option<u64> {
        self.has(first).then_some(first).or_else(|| Some(*self.0.range(first..).next()?.0))
    }

    /// How many of `pages` have a place.
    pub fn count(&self, pages: Range<u64>) -> u64 {
        let from = self.holding(pages.start).map_or(pages.start, |(first, _)| first);
        let overlap = |(&first, run): (&u64, &Range<u32>)| {
            (first + run.len() as u64).min(pages.end) - first.max(pages.start)
        };
        self.0.range(from..pages.end).map(overlap).sum()
    }

    /// Places the pages from `index` on, which have no place yet.
    pub fn insert(&mut self, index: u64, run: Range<u32>) {
        match self.0.range_mut(..index).next_back() {
            Some((first, last)) if first + last.len() as u64 == index && last.end == run.start => {
                last.end = run.end;
            }
            _ => _ = self.0.insert(index, run),
        }
    }

    /// Hands the places of `pages` to `release`.
    pub fn remove(&mut self, pages: Range<u64>, release: impl FnMut(Range<u32>)) {
        self.split(pages.start);
        self.split(pages.end);
        self.0.extract_if(pages, |_, _| true).map(|(_, run)| run).for_each(release);
    }

    /// Makes a run start at `index`, if that has a place.
    fn split(&mut self, index: u64) {
        if let Some((first, run)) = self.holding(index).filter(|&(first, _)| first < index) {
            let middle = run.start + (index - first) as u32;
            self.0.extend([(first, run.start..middle), (index, middle..run.end)]);
        }
    }

    fn holding(&self, index: u64) -> Option<(u64, Range<u32>)> {
        let (&first, run) = self.0.range(..=index).next_back()?;
        (index - first < run.len() as u64).then(|| (first, run.clone()))
    }
}
