//! A set of pages whose cost follows the number of its runs, however long they are.

use zerocopy::little_endian::U32;

use super::{Flaw, records, require};
use crate::Pages;

/// The runs are in ascending order. None is empty, and no two touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PageRuns(Vec<Pages>);

impl PageRuns {
    pub fn runs(&self) -> &[Pages] {
        &self.0
    }

    /// In ascending order.
    pub fn pages(&self) -> impl Iterator<Item = u32> {
        self.0.iter().cloned().flatten()
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Pages::len).sum()
    }

    /// One past the last page.
    pub fn end(&self) -> u32 {
        self.0.last().map_or(0, |run| run.end)
    }

    pub fn contains(&self, page: u32) -> bool {
        let run = self.0.get(self.0.partition_point(|run| run.end <= page));
        run.is_some_and(|run| run.contains(&page))
    }

    /// Adds `pages`, which may be in any order.
    pub fn add(&mut self, pages: impl IntoIterator<Item = u32>) {
        self.0.extend(pages.into_iter().map(|page| page..page + 1));
        self.0.sort_by_key(|run| run.start);
        self.0.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
    }

    /// The start and the end of each run.
    pub(super) fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|run| [run.start, run.end]).flat_map(u32::to_le_bytes).collect()
    }

    pub(super) fn decode(body: &[u8]) -> Result<Self, Flaw> {
        let edges = records::<[U32; 2]>(body)?;
        require(edges.as_flattened().is_sorted_by(|a, b| a < b), OUT_OF_ORDER)?;
        Ok(Self(edges.iter().map(|[start, end]| start.get()..end.get()).collect()))
    }

    /// The number of each page.
    pub(super) fn encode_singly(&self) -> Vec<u8> {
        self.pages().flat_map(u32::to_le_bytes).collect()
    }

    pub(super) fn decode_singly(body: &[u8]) -> Result<Self, Flaw> {
        let pages = records::<U32>(body)?;
        require(pages.is_sorted_by(|a, b| a < b), OUT_OF_ORDER)?;
        require(pages.last().is_none_or(|&last| last < u32::MAX), "the base is out of range")?;
        let runs = pages.chunk_by(|a, b| a.get() + 1 == b.get());
        Ok(Self(runs.map(|run| run[0].get()..run[0].get() + run.len() as u32).collect()))
    }
}

const OUT_OF_ORDER: &str = "the changed pages are out of order";

impl FromIterator<u32> for PageRuns {
    fn from_iter<T: IntoIterator<Item = u32>>(pages: T) -> Self {
        let mut runs = Self::default();
        runs.add(pages);
        runs
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn it_is_a_set_in_both_encodings(steps in vec(vec(0..60_u32, 0..30), 1..4)) {
            let (mut runs, set) = (PageRuns::default(), BTreeSet::from_iter(steps.concat()));
            steps.into_iter().for_each(|pages| runs.add(pages));
            prop_assert!(runs.pages().eq(set.iter().copied()) && runs.count() == set.len());
            prop_assert!((0..61).all(|page| runs.contains(page) == set.contains(&page)));
            prop_assert_eq!(PageRuns::decode(&runs.encode()), Ok(runs.clone()));
            prop_assert_eq!(PageRuns::decode_singly(&runs.encode_singly()), Ok(runs));
        }
    }
}
