//! A set of page numbers that threads share without a lock.

use std::sync::atomic::{AtomicU64, Ordering};

/// Whoever finds a page here also sees what was done before it was put in.
pub struct PageSet(Box<[AtomicU64]>);

impl PageSet {
    /// An empty set, for the numbers below `pages`.
    pub fn new(pages: u32) -> Self {
        Self((0..pages.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn contains(&self, page: u32) -> bool {
        let (word, bit) = self.place_of(page);
        word.load(Ordering::Acquire) & bit != 0
    }

    pub fn insert(&self, pages: impl IntoIterator<Item = u32>) {
        for (word, bit) in pages.into_iter().map(|page| self.place_of(page)) {
            word.fetch_or(bit, Ordering::Release);
        }
    }

    /// Says whether it was there.
    pub fn remove(&self, page: u32) -> bool {
        let (word, bit) = self.place_of(page);
        word.fetch_and(!bit, Ordering::AcqRel) & bit != 0
    }

    fn place_of(&self, page: u32) -> (&AtomicU64, u64) {
        (&self.0[page as usize / 64], 1 << (page % 64))
    }
}
