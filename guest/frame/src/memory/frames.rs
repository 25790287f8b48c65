//! The allocator of 4 KiB frames.
//!
//! RAM is taken into use a 2 MiB block at a time, and each block has a [header](super::header),
//! so the bookkeeping grows with the RAM in use. The lowest free frame is always handed out first.
//! That keeps the guest on memory that the host has already backed, and keeps snapshots small.
//! The exception is the blocks that a snapshot has [retired](Frames::retire), which come last.
//! Free frames can be [given back](super::trim) to the host.

use core::array;
use core::cell::Cell;

use abi::control;
use abi::doorbell::Call;
use abi::layout::{BLOCK, PAGE, RAM};
use abi::ring::Shared;

use super::block_set::BlockSet;
use super::header::{self, Bits, Header, header, index_in_block};
use super::{OutOfMemory, Usage};
use crate::host::Gauge;
use crate::machine;
use crate::physical::Physical;
use crate::space::table::Table;

/// The RAM that one table of the direct map covers.
const DIRECTORY_SPAN: u64 = 512 * BLOCK;

crate::global! {
    pub static FRAMES: Frames = Frames::at_boot();
}

/// What a block's frames are for. Under shadow paging one page table in a block stops the host
/// from mapping the block as a huge page, so tables keep to blocks of their own.
#[derive(Clone, Copy)]
pub enum Pool {
    Data,
    Tables,
}

/// Whether an allocation may use the reserve.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    Program,
    Heap,
}

/// A frame that was just allocated, with a reference count of one.
pub struct Frame {
    pub address: u64,
    /// It holds only zeros: it has never been used, or has been scrubbed since.
    pub is_fresh: bool,
}

/// What the frames of a block hold when it is opened.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Zeros,
    /// Anything, though the host holds no memory for them.
    Discarded,
    Used,
}

/// The allocator's state.
pub struct Frames {
    /// The blocks of each pool that have a free frame.
    pub(super) pools: [BlockSet; 2],
    /// The blocks that the host has taken back whole. They have no header, and are not charged.
    pub(super) vacant: BlockSet,
    /// The offset in RAM from which those hold zeros.
    pub(super) vacant_zeros_from: Cell<u64>,
    /// How many free frames the host has not been told of.
    pub(super) untrimmed: Cell<u64>,
    /// The bytes of RAM that have been taken into use.
    pub(super) extent: Cell<u64>,
    pub(super) used: Gauge,
    peak: Cell<u64>,
}

impl Frames {
    fn at_boot() -> Self {
        let block = Physical.load(control!(boot_root)) - PAGE;
        let frames = Self {
            pools: [BlockSet::new(), BlockSet::new()],
            vacant: BlockSet::new(),
            vacant_zeros_from: Cell::new(0),
            untrimmed: Cell::new(0),
            extent: Cell::new(block + BLOCK - RAM),
            used: Gauge::RAM_USED,
            peak: Cell::new(0),
        };
        frames.used.update(|_| frames.extent.get());
        Physical.store(control!(ram_extent), frames.extent.get());
        frames.open(block, Pool::Tables, Content::Used);
        for _ in 0..Physical.load(control!(boot_tables)) {
            frames.take_from(block);
        }
        frames
    }

    pub fn usage(&self) -> Usage {
        let limit = Physical.load(control!(ram_limit));
        Usage { used: self.used.get(), peak: self.peak.get(), limit }
    }

    pub fn reset_peak(&self) {
        self.peak.set(self.used.get());
    }

    /// Whether the reserve would still be whole after `bytes` more were taken.
    #[inline]
    pub fn can_spare(&self, bytes: u64) -> bool {
        let limit = Physical.load(control!(ram_limit));
        self.used.get() + bytes + (limit / 32).clamp(4 << 20, 16 << 20) <= limit
    }

    pub fn allocate(&self, pool: Pool, priority: Priority) -> Result<Frame, OutOfMemory> {
        // The second page is for the header of a new block.
        if priority == Priority::Program && !self.can_spare(2 * PAGE) {
            return Err(OutOfMemory);
        }
        let any = |pool: usize| self.pools[pool].lowest_from(0, self.extent.get());
        let open = |(block, content)| {
            self.open(block, pool, content);
            block
        };
        let block = (self.pools[pool as usize].lowest(self.extent.get()))
            .or_else(|| self.new_block().map(open))
            .or_else(|| any(pool as usize))
            .or_else(|| any(1 - pool as usize))
            .ok_or(OutOfMemory)?;
        Ok(self.take_from(block))
    }

    pub fn free(&self, frame: u64) {
        let (header, index) = (header(frame), index_in_block(frame));
        for bits in [&header.free, &header.stale, &header.untrimmed] {
            bits[index / 64].update(|word| word | 1 << (index % 64));
        }
        self.untrimmed.update(|count| count + 1);
        if header.free_count.replace(header.free_count.get() + 1) == 0 {
            self.pools[header.pool.get()].set(frame & !(BLOCK - 1), true);
        }
        self.used.update(|used| used - PAGE);
    }

    /// Has data go to the blocks in use so far only when there is no other RAM. After a restore the
    /// host must copy each of their frames as it is first written, which costs more than a new block.
    pub fn retire(&self) {
        for blocks in [&self.pools[Pool::Data as usize], &self.vacant] {
            blocks.floor.set((self.extent.get() / BLOCK) as usize);
            blocks.first.set(blocks.floor.get());
        }
    }

    /// Takes a new block into use, and its first `count` frames for good. If `start` is given and
    /// the block is elsewhere, it takes none.
    pub fn open_next_block(&self, count: usize, start: Option<u64>) -> Option<u64> {
        let block = self.can_spare(BLOCK).then(|| self.extend())??;
        self.open(block, Pool::Data, Content::Zeros);
        start.is_none_or(|start| start == block).then(|| {
            (0..count).for_each(|_| _ = self.take_from(block));
            block
        })
    }

    /// The blocks that have a free frame, from the lowest up.
    pub(super) fn open_blocks(&self) -> impl Iterator<Item = u64> {
        let blocks = (RAM..RAM + self.extent.get()).step_by(BLOCK as usize);
        blocks.filter(|&block| self.pools.iter().any(|pool| pool.has(block)))
    }

    /// Clears the free frames that need it. The host stores those that it has discarded as zeros.
    pub fn scrub(&self) {
        for block in self.open_blocks() {
            let Header { stale, untrimmed, .. } = header(block);
            let due: Bits = array::from_fn(|word| stale[word].get() & untrimmed[word].get());
            // A header that is only read stays out of a snapshot's layer.
            if due.iter().any(|&word| word != 0) {
                stale.iter().zip(due).for_each(|(word, due)| word.update(|word| word & !due));
                clear(block, due);
            }
        }
    }

    /// Takes a whole block out of the allocator, if one is free and the reserve can do without it.
    #[cfg(not(feature = "hosted"))]
    pub fn allocate_block(&self) -> Option<u64> {
        self.take_block().map(|(block, _)| block)
    }

    /// Allocates every frame of one block, cleared.
    pub fn allocate_whole(&self) -> Option<u64> {
        let (block, stale) = self.take_block()?;
        let spare = || self.allocate(Pool::Data, Priority::Program).ok().map(|frame| frame.address);
        if header::move_out(block, spare).is_none() {
            self.free_block(block);
            return None;
        }
        clear(block, stale);
        let header = header(block);
        [&header.free, &header.stale, &header.untrimmed]
            .into_iter()
            .flatten()
            .for_each(|it| it.set(0));
        header.free_count.set(0);
        header.pool.set(Pool::Data as usize);
        header.references.iter().for_each(|count| count.set(1));
        self.charge(0);
        Some(block)
    }

    /// A block that is in no pool and wholly charged, and which of its frames may not be zeros.
    fn take_block(&self) -> Option<(u64, Bits)> {
        if !self.can_spare(BLOCK + 2 * PAGE) {
            return None;
        }
        let pool = &self.pools[Pool::Data as usize];
        let is_unused = |&block: &u64| {
            pool.has(block) && header(block).free_count.get() == header::capacity(block)
        };
        let first = RAM + pool.floor.get() as u64 * BLOCK;
        let mut blocks = (first..RAM + self.extent.get()).step_by(BLOCK as usize);
        let Some(block) = blocks.find(is_unused) else {
            let (block, content) = self.new_block()?;
            return Some((block, [if content == Content::Zeros { 0 } else { !0 }; _]));
        };
        pool.set(block, false);
        self.count_as_trimmed(header(block));
        self.charge(header::capacity(block) as u64 * PAGE);
        let mut stale = header(block).stale.each_ref().map(Cell::get);
        stale[0] |= 1;
        Some((block, stale))
    }

    pub fn free_block(&self, block: u64) {
        self.open(block, Pool::Data, Content::Used);
    }

    /// A block with no header, wholly charged: a vacant one, or else the next.
    #[cold]
    fn new_block(&self) -> Option<(u64, Content)> {
        let occupy = |block| {
            self.vacant.set(block, false);
            self.used.update(|used| used + BLOCK);
            let is_zeros = block - RAM >= self.vacant_zeros_from.get();
            (block, if is_zeros { Content::Zeros } else { Content::Discarded })
        };
        (self.vacant.lowest(self.extent.get()).map(occupy))
            .or_else(|| Some((self.extend()?, Content::Zeros)))
            .or_else(|| self.vacant.lowest_from(0, self.extent.get()).map(occupy))
    }

    /// Takes the next block of RAM into use, wholly charged, and has the host back it if need be.
    #[cold]
    fn extend(&self) -> Option<u64> {
        let extent = self.extent.get() + BLOCK;
        let is_backed = || extent <= Physical.load(control!(ram_size));
        if !is_backed() && extent <= Physical.load(control!(ram_limit)) {
            machine::ring(Call::Grow, 0);
        }
        if !is_backed() {
            return None;
        }
        let block = RAM + self.extent.replace(extent);
        Physical.store(control!(ram_extent), extent);
        self.used.update(|used| used + BLOCK);
        if !extent.is_multiple_of(DIRECTORY_SPAN) {
            return Some(block);
        }
        // The direct map ends with this block, so it holds the table for the next GiB.
        self.open(block, Pool::Tables, Content::Zeros);
        Table::extend_direct_map(self.take_from(block).address, RAM + extent);
        self.extend()
    }

    /// Gives a wholly charged block a header, and its other frames to a pool.
    fn open(&self, block: u64, pool: Pool, content: Content) {
        let header = header(block);
        header.free.iter().for_each(|word| word.set(!0));
        header.free[0].set(if header::is_inside(block) { !1 } else { !0 });
        header.free_count.set(header::capacity(block));
        for (word, free) in header.free.iter().map(Cell::get).enumerate() {
            header.stale[word].set(if content == Content::Zeros { 0 } else { free });
            header.untrimmed[word].set(if content == Content::Used { free } else { 0 });
        }
        if content == Content::Used {
            self.untrimmed.update(|count| count + header::capacity(block) as u64);
        }
        header.pool.set(pool as usize);
        self.pools[pool as usize].set(block, true);
        self.used.update(|used| used - header::capacity(block) as u64 * PAGE);
    }

    fn take_from(&self, block: u64) -> Frame {
        let header = header(block);
        let word = header.free.iter().position(|word| word.get() != 0);
        let word = word.expect("an open block has a free frame");
        let bits = header.free[word].get();
        let index = word * 64 + bits.trailing_zeros() as usize;
        header.free[word].set(bits & (bits - 1));
        header.references[index].set(1);
        if header.free_count.replace(header.free_count.get() - 1) == 1 {
            self.pools[header.pool.get()].set(block, false);
        }
        let bit = 1 << (index % 64);
        let take = |bits: &Cell<u64>| bits.replace(bits.get() & !bit) & bit != 0;
        let is_fresh = !take(&header.stale[word]);
        self.untrimmed.update(|count| count - u64::from(take(&header.untrimmed[word])));
        self.charge(PAGE);
        Frame { address: block + index as u64 * PAGE, is_fresh }
    }

    pub fn is_free(&self, frame: u64) -> bool {
        let index = index_in_block(frame);
        // Only a block that is open has a free frame, and a header for certain.
        frame - RAM >= self.extent.get()
            || self.vacant.has(frame)
            || self.pools.iter().any(|pool| pool.has(frame))
                && header(frame).free[index / 64].get() >> (index % 64) & 1 != 0
    }

    fn charge(&self, bytes: u64) {
        self.used.update(|used| used + bytes);
        self.peak.update(|peak| peak.max(self.used.get()));
    }
}

/// Zeroes the frames of `block` that `stale` has a bit for.
fn clear(block: u64, stale: Bits) {
    if stale.iter().all(|&word| word == !0) {
        return Physical.zero(block, BLOCK as usize);
    }
    for index in (0..64 * stale.len()).filter(|index| stale[index / 64] >> (index % 64) & 1 != 0) {
        Physical.zero(block + index as u64 * PAGE, PAGE as usize);
    }
}
