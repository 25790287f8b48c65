//! What a snapshot takes from a guest that is idle.

use std::ops::Range;
use std::time::Duration;

use abi::layout::{PAGE, RAM};
use abi::ring::Shared;
use serde::{Deserialize, Serialize};
use thawbox_snapshotter::Memory;

use super::Vm;
use crate::cpus::Cpus;
use crate::{DiskChanges, Error, Result};

/// What a snapshot needs of a frozen guest, besides its pages.
#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The vCPU's state.
    pub state: Vec<u8>,
    /// The pages that may have changed since the start, or since changes were last tracked.
    pub changed: Vec<u32>,
    /// The same for its disk.
    pub disk: DiskChanges,
}

/// Where a guest keeps pages.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Medium {
    /// Its memory.
    Ram,
    /// Its disk.
    Disk,
}

/// What a guest has used of its snapshot and its image.
#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    /// The snapshot's pages.
    pub working_set: Vec<u32>,
    /// The pages that may have been written.
    pub changed: Vec<u32>,
    /// Runs of the image's pages.
    pub image: Vec<Range<u32>>,
    /// The time, page and latency of each traced fault.
    pub faults: Vec<(Duration, u32, Duration)>,
}

impl Vm {
    /// Whether it is in its idle call, with no packet on its way to it.
    pub fn is_idle(&self) -> bool {
        self.schedule.is_idle() && self.outbox.bytes() == 0 && self.failure.is_none()
    }

    /// Stops a guest that is idle. Its next entry counts as a resume, since the snapshot will hold
    /// its random key.
    pub fn freeze(&mut self) -> Result<Checkpoint> {
        self.machine.complete_exit()?;
        self.schedule.restart();
        self.cpus.iter().for_each(Cpus::turn_off);
        self.discards.find_blank(&self.machine);
        let state = self.initial.advanced(self.machine.vcpu())?.encode();
        // Past the snapshot that the guest came from, a page that is left out is zeros too.
        let parent_end = if self.is_tracked { u64::MAX } else { self.machine.ram.restored_len() };
        let is_needed = |offset| offset < parent_end || !self.discards.is_blank(offset);
        let mut changed = self.changed_pages()?;
        changed.retain(|&page| is_needed(u64::from(page) * PAGE));
        Ok(Checkpoint { state, changed, disk: self.disk.changes() })
    }

    /// Copies out pages of a frozen guest, one after another.
    pub fn read_pages(&mut self, medium: Medium, pages: &[u32], mut into: &mut [u8]) -> Result<()> {
        for run in pages.chunk_by(|&page, &next| next.checked_sub(page) == Some(1)) {
            let part;
            (part, into) = into.split_at_mut(run.len() * PAGE as usize);
            match medium {
                Medium::Disk => self.disk.read(run[0] as usize, part)?,
                // Neighbours may lie in different parts of RAM.
                Medium::Ram => {
                    run.iter().zip(part.chunks_mut(PAGE as usize)).for_each(|(&page, into)| {
                        match u64::from(page) * PAGE {
                            offset if self.discards.is_blank(offset) => into.fill(0),
                            offset => self.machine.ram.read(RAM + offset, into),
                        }
                    })
                }
            }
        }
        self.machine.ram.check()
    }

    /// Counts changes from now on. Each page then costs a fault when it is first written.
    pub fn track_changes(&mut self) -> Result<()> {
        self.is_tracked = true;
        self.disk.track_changes();
        self.discards.forget_pages();
        // With a log that is not whole, the next snapshot would be wrong.
        let restarted = self.machine.restart_log();
        restarted.inspect_err(|error| self.failure = Some(Error::Crashed(error.to_string())))
    }

    /// What the guest has used so far, as far as its way of restoring keeps note.
    pub fn usage(&mut self) -> Result<Usage> {
        let memory = self.machine.ram.restored();
        let faults = memory.into_iter().flat_map(Memory::faults);
        let working_set = memory.map(Memory::touched).unwrap_or_default();
        // Only a recording has one, and an image of its own whose use can be told.
        let image = if working_set.is_empty() { Vec::new() } else { self.machine.image.used() };
        Ok(Usage {
            working_set,
            changed: self.changed_pages()?,
            image,
            faults: faults.map(|fault| (fault.time, fault.page, fault.latency)).collect(),
        })
    }

    fn changed_pages(&self) -> Result<Vec<u32>> {
        let mut pages = self.written_pages()?;
        pages.extend(self.discards.offsets().map(|offset| (offset / PAGE) as u32));
        pages.sort();
        pages.dedup();
        Ok(pages)
    }

    fn written_pages(&self) -> Result<Vec<u32>> {
        let (machine, number) = (&self.machine, |offset| (offset / PAGE) as u32);
        // A VM that can be rewound has logged its changes from the start.
        if self.is_tracked || self.rewinder.is_some() {
            return Ok(machine.written(&machine.dirty_log()?).offsets().map(number).collect());
        }
        let mut pages = machine.ram.restored().map(Memory::maybe_changed).unwrap_or_default();
        pages.extend(number(machine.ram.restored_len())..number(self.memory_extent()));
        Ok(pages)
    }
}
