//! What a snapshot takes from a guest that is idle.

use std::ops::Range;
use std::sync::Arc;

use abi::layout::{PAGE, RAM};
use abi::ring::Shared;
use thawbox_snapshotter::Memory;

use super::Vm;

use crate::link::Link;
use crate::{Error, Result};

impl Vm {
    pub fn is_idle(&self) -> bool {
        self.schedule.is_idle() && self.outbox.bytes() == 0 && self.failure.is_none()
    }

    /// The vCPU's state. The snapshot will hold the guest's random key, so it gets a new one.
    pub fn save_vcpu(&mut self) -> Result<Vec<u8>> {
        self.machine.complete_exit()?;
        self.schedule.restart();
        Ok(self.initial.advanced(self.machine.vcpu())?.encode())
    }

    /// Has its snapshots say which pages of the image a typical run reads.
    pub fn set_image_use(&mut self, runs: Vec<Range<u32>>) {
        Arc::make_mut(&mut self.initial).image_use = runs;
    }

    /// The pages that may have changed since the start, or since changes were last tracked.
    pub fn changed_pages(&self) -> Result<Vec<u32>> {
        let (machine, number) = (&self.machine, |offset| (offset / PAGE) as u32);
        if self.is_tracked {
            let offsets = machine.written_offsets(&machine.dirty_log()?);
            return Ok(offsets.into_iter().map(number).collect());
        }
        let mut pages = machine.ram.restored().map(Memory::maybe_changed).unwrap_or_default();
        pages.extend(number(machine.ram.restored_len())..number(self.memory_extent()));
        Ok(pages)
    }

    /// Counts changes from now on. Each page then costs a fault when it is first written.
    pub fn track_changes(&mut self) -> Result<()> {
        self.is_tracked = true;
        // With a log that is not whole, the next snapshot would be wrong.
        let restarted = self.machine.restart_log();
        restarted.inspect_err(|error| self.failure = Some(Error::Crashed(error.to_string())))
    }

    pub fn read_page(&self, page: u32, into: &mut [u8]) -> Result<()> {
        self.machine.ram.read(RAM + u64::from(page) * PAGE, into);
        self.machine.ram.check()
    }

    /// The snapshot's pages used so far, if the VM was started to record them.
    pub fn working_set(&self) -> Vec<u32> {
        self.machine.ram.restored().map(Memory::touched).unwrap_or_default()
    }
}
