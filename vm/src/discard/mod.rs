//! Freeing the pages of RAM that a guest gives back.
//!
//! A discard is a write of the host's, and so:
//!
//! - KVM's log does not have it. The pages are noted here, for the next snapshot.
//! - Shadow page tables do not see it. A guest could change a page table, use it, and have it
//!   discarded: the page would then equal the snapshot's while its translations stayed live. So a VM
//!   is never rewound after one.
//! - In the snapshot's part of RAM it may bring back the snapshot's bytes, and not zeros. The guest
//!   is told where that part ends.

mod holes;

use std::ops::Range;

use abi::control::MAX_DISCARDED_RUNS;
use abi::doorbell::PageRun;
use abi::layout::{BLOCK, PAGE};
use rustix::mm::Advice;
use thawbox_snapshotter::pagemap;

use self::holes::Holes;
use crate::dirty::PageSet;
use crate::machine::Machine;
use crate::ram::Ram;
use crate::{Error, Result};

/// What one guest has had discarded.
#[derive(Default)]
pub struct Discards {
    has_any: bool,
    /// Since the start, or since changes were last tracked.
    pages: PageSet,
    /// Those that had not been written again when the guest was last frozen.
    blank: PageSet,
    holes: Holes,
}

impl Discards {
    pub fn has_any(&self) -> bool {
        self.has_any
    }

    /// Serves the guest's call, which lists `count` runs.
    pub fn serve(&mut self, machine: &Machine, count: u64) -> Result<()> {
        let runs = checked_runs(&machine.ram, count, machine.ram_size())
            .ok_or_else(|| Error::protocol("gave back RAM that it cannot"))?;
        let (ram, mut last_split) = (&machine.ram, None);
        self.has_any = true;
        for run in runs {
            for block in [run.start, run.end].into_iter().filter(|edge| edge % BLOCK != 0) {
                if last_split.replace(block / BLOCK) != Some(block / BLOCK) {
                    self.split(ram, block / BLOCK);
                }
            }
            ram.advise(run.clone(), Advice::LinuxDontNeed)
                .map_err(Error::system("free the guest's memory"))?;
            // In the snapshot's part, a huge page would be one of a file that others share.
            for block in run.start.max(ram.restored_len()).div_ceil(BLOCK)..run.end / BLOCK {
                if self.holes.remove(block) {
                    let _ = ram.advise(block * BLOCK..(block + 1) * BLOCK, Advice::LinuxHugepage);
                }
            }
            run.step_by(PAGE as usize).for_each(|offset| self.pages.insert(offset));
        }
        Ok(())
    }

    /// Readies a block for holes. A host without huge pages refuses this, and needs none of it.
    fn split(&mut self, ram: &Ram, block: u64) {
        // khugepaged would fill them again.
        let blocks = self.holes.insert(block);
        let _ = ram.advise(blocks.start * BLOCK..blocks.end * BLOCK, Advice::LinuxNoHugepage);
        // Linux keeps all of a huge page that has holes, until it is short. This makes it split one.
        let _ = ram.advise(block * BLOCK..block * BLOCK + PAGE, Advice::LinuxCold);
    }

    /// The offsets of the pages that a snapshot must take as changed.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        self.pages.offsets()
    }

    /// Finds the pages that a snapshot can store as zeros, unread. Where Linux will not tell, they
    /// are read, which is only slower and larger.
    pub fn find_blank(&mut self, machine: &Machine) {
        let find = || {
            let mut blank = self.pages.clone();
            let parts = machine.ram.host_ranges(0..machine.ram_size());
            for (addresses, start) in parts.into_iter().zip([0, machine.ram.restored_len()]) {
                let written = pagemap::private_pages(addresses).ok()?;
                written.into_iter().for_each(|page| blank.remove(start + u64::from(page) * PAGE));
            }
            Some(blank)
        };
        self.blank = self.has_any.then(find).flatten().unwrap_or_default();
    }

    pub fn is_blank(&self, offset: u64) -> bool {
        self.blank.contains(offset)
    }

    /// For when a snapshot has all that has changed so far.
    pub fn forget_pages(&mut self) {
        (self.pages, self.blank) = Default::default();
    }
}

/// The offsets of each run. As they ascend, one call costs at most one pass over RAM.
fn checked_runs(ram: &Ram, count: u64, ram_size: u64) -> Option<Vec<Range<u64>>> {
    // The first block has the pages through which the host speaks to the guest.
    let mut floor = BLOCK;
    let check = |index| {
        let PageRun { first, end } = PageRun::load(ram, index);
        let (start, end) = (u64::from(first) * PAGE, u64::from(end) * PAGE);
        let is_sound =
            std::mem::replace(&mut floor, end) <= start && start < end && end <= ram_size;
        is_sound.then_some(start..end)
    };
    (count <= MAX_DISCARDED_RUNS).then_some(0..count)?.map(check).collect()
}
