//! Giving free frames back to the host.
//!
//! A block that is wholly free goes with its header, so that the host can back it with a huge page
//! again. What the host has discarded reads as zeros only from `zeros_from` on. Below that it becomes
//! stale, even if it had been scrubbed, and is cleared when it is next used.

use core::ops::Range;

use abi::control;
use abi::control::MAX_DISCARDED_RUNS;
use abi::doorbell::{Call, PageRun};
use abi::layout::{BLOCK, PAGE, RAM};
use abi::ring::Shared;

use super::frames::Frames;
use super::header::{self, Header, header};
use crate::machine;
use crate::physical::Physical;

impl Frames {
    pub fn trim(&self) {
        let zeros_from = Physical.load(control!(zeros_from));
        self.vacant_zeros_from.update(|earlier| earlier.max(zeros_from));
        // These come first, since they free the frames of their headers.
        let is_unused = |&block: &u64| header(block).free_count.get() == header::capacity(block);
        discard(self.open_blocks().filter(is_unused).map(|block| self.vacate(block)));

        let is_due = |&block: &u64| self.count_as_trimmed(header(block));
        discard(self.open_blocks().filter(is_due).flat_map(|block| {
            let Header { free, stale, .. } = header(block);
            for (stale, free) in stale.iter().zip(free) {
                stale.set(if block - RAM >= zeros_from { 0 } else { free.get() });
            }
            let is_free = |index: &u64| free[*index as usize / 64].get() >> (index % 64) & 1 != 0;
            let frames = (0..BLOCK / PAGE).filter(is_free).map(move |index| block + index * PAGE);
            frames.map(|frame| frame..frame + PAGE)
        }));
    }

    /// Says whether the block had any frames that did not count as such.
    pub(super) fn count_as_trimmed(&self, Header { untrimmed, .. }: &Header) -> bool {
        let frames: u32 = untrimmed.iter().map(|word| word.get().count_ones()).sum();
        // A header that is only read stays shared with the snapshot.
        if frames > 0 {
            untrimmed.iter().for_each(|word| word.set(0));
            self.untrimmed.update(|count| count - u64::from(frames));
        }
        frames > 0
    }

    fn vacate(&self, block: u64) -> Range<u64> {
        self.count_as_trimmed(header(block));
        self.pools[header(block).pool.get()].set(block, false);
        self.vacant.set(block, true);
        match header::move_in(block) {
            Some(frame) => self.free(frame),
            None => self.used.update(|used| used - PAGE),
        }
        block..block + BLOCK
    }
}

/// Has the host discard these ranges of addresses, which ascend.
fn discard(ranges: impl Iterator<Item = Range<u64>>) {
    let (mut ranges, mut listed) = (ranges.peekable(), 0);
    while let Some(Range { start, mut end }) = ranges.next() {
        while let Some(next) = ranges.next_if(|next| next.start == end) {
            end = next.end;
        }
        let [first, end] = [start, end].map(|address| ((address - RAM) / PAGE) as u32);
        PageRun { first, end }.store(&Physical, listed);
        listed += 1;
        if listed == MAX_DISCARDED_RUNS || ranges.peek().is_none() {
            machine::ring(Call::Discard, core::mem::take(&mut listed));
        }
    }
}
