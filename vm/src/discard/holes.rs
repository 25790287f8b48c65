//! The blocks of RAM that must not be huge pages, since parts of them have been discarded.
//!
//! Each run of them splits one of Linux's mappings, of which a process has only so many for all its
//! guests. So past a limit a run is made longer, where another would begin.

use std::collections::BTreeSet;
use std::ops::Range;

const MOST_RUNS: usize = 32;

#[derive(Default)]
pub struct Holes {
    blocks: BTreeSet<u64>,
    runs: usize,
}

impl Holes {
    /// Adds `block`, which is not the first. Returns all the blocks that this has added.
    pub fn insert(&mut self, block: u64) -> Range<u64> {
        if self.blocks.contains(&block) {
            return block..block;
        }
        let mut added = block..block + 1;
        if self.neighbours(&added) == 0 && self.runs == MOST_RUNS {
            let below = self.blocks.range(..block).next_back().map(|it| it + 1..block + 1);
            let above = self.blocks.range(block..).next().map(|&it| block..it);
            let shortest = below.into_iter().chain(above).min_by_key(|it| it.end - it.start);
            added = shortest.unwrap_or(added);
        }
        self.runs = self.runs + 1 - self.neighbours(&added);
        self.blocks.extend(added.clone());
        added
    }

    /// Takes `block` out if the limit allows, and says whether it did.
    pub fn remove(&mut self, block: u64) -> bool {
        if !self.blocks.contains(&block) {
            return false;
        }
        let runs = self.runs + self.neighbours(&(block..block + 1)) - 1;
        if runs <= MOST_RUNS {
            self.runs = runs;
            self.blocks.remove(&block);
        }
        runs <= MOST_RUNS
    }

    fn neighbours(&self, blocks: &Range<u64>) -> usize {
        [blocks.start - 1, blocks.end].iter().filter(|it| self.blocks.contains(it)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_order_of_discards_makes_too_many_runs_or_leaves_a_hole_out() {
        let (mut holes, mut random) = (Holes::default(), fastrand::Rng::with_seed(3));
        let (mut advised, mut most) = ([false; 600], 0);
        for _ in 0..5000 {
            let block = random.u64(1..600);
            if random.u8(..4) == 0 {
                holes.insert(block).for_each(|added| advised[added as usize] = true);
                assert!(advised[block as usize]);
            } else if holes.remove(block) {
                advised[block as usize] = false;
            }
            assert_eq!(advised.chunk_by(bool::eq).filter(|run| run[0]).count(), holes.runs);
            most = holes.runs.max(most);
        }
        assert_eq!(most, MOST_RUNS);
    }
}
