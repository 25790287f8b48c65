//! A set of blocks of RAM, of which the lowest is quick to find.

use core::cell::Cell;

use abi::layout::{BLOCK, MAX_RAM, RAM};

/// The blocks in it are called open.
pub struct BlockSet {
    bits: [Cell<u64>; (MAX_RAM / BLOCK / 64) as usize],
    /// The first block that is not retired.
    pub floor: Cell<usize>,
    /// No block from the floor up to this one is open.
    pub first: Cell<usize>,
}

impl BlockSet {
    pub fn new() -> Self {
        Self { bits: [const { Cell::new(0) }; _], floor: Cell::new(0), first: Cell::new(0) }
    }

    pub fn set(&self, block: u64, open: bool) {
        let index = ((block - RAM) / BLOCK) as usize;
        let bit = 1 << (index % 64);
        self.bits[index / 64].update(|word| if open { word | bit } else { word & !bit });
        self.first.update(|first| first.min(index).max(self.floor.get()));
    }

    pub fn has(&self, block: u64) -> bool {
        let index = ((block - RAM) / BLOCK) as usize;
        self.bits[index / 64].get() >> (index % 64) & 1 != 0
    }

    /// The lowest open block in the first `extent` bytes of RAM that is not retired.
    pub fn lowest(&self, extent: u64) -> Option<u64> {
        let block = self.lowest_from(self.first.get(), extent)?;
        self.first.set(((block - RAM) / BLOCK) as usize);
        Some(block)
    }

    pub fn lowest_from(&self, first: usize, extent: u64) -> Option<u64> {
        (first / 64..(extent / BLOCK).div_ceil(64) as usize).find_map(|word| {
            let bits = self.bits[word].get() & !0 << first.saturating_sub(word * 64);
            (bits != 0).then(|| RAM + (word as u64 * 64 + u64::from(bits.trailing_zeros())) * BLOCK)
        })
    }
}
