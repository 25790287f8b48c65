//! What a snapshot takes from a guest that is idle.

use abi::layout::{PAGE, RAM};
use abi::ring::Shared;
use thawbox_snapshotter::Memory;

use super::Vm;
use crate::link::{Link, Saving, Standstill, Usage};
use crate::{Error, Result};

impl Saving for Vm {
    fn is_idle(&self) -> bool {
        self.schedule.is_idle() && self.outbox.bytes() == 0 && self.failure.is_none()
    }

    fn freeze(&mut self) -> Result<Standstill> {
        self.machine.complete_exit()?;
        self.schedule.restart();
        let state = self.initial.advanced(self.machine.vcpu())?.encode();
        Ok(Standstill { state, changed: self.changed_pages()? })
    }

    fn read_pages(&mut self, pages: &[u32], into: &mut [u8]) -> Result<()> {
        for (&page, into) in pages.iter().zip(into.chunks_mut(PAGE as usize)) {
            self.machine.ram.read(RAM + u64::from(page) * PAGE, into);
        }
        self.machine.ram.check()
    }

    fn track_changes(&mut self) -> Result<()> {
        self.is_tracked = true;
        // With a log that is not whole, the next snapshot would be wrong.
        let restarted = self.machine.restart_log();
        restarted.inspect_err(|error| self.failure = Some(Error::Crashed(error.to_string())))
    }

    fn usage(&mut self) -> Result<Usage> {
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
}

impl Vm {
    fn changed_pages(&self) -> Result<Vec<u32>> {
        let (machine, number) = (&self.machine, |offset| (offset / PAGE) as u32);
        // A VM that can be rewound has logged its changes from the start.
        if self.is_tracked || self.rewinder.is_some() {
            let offsets = machine.written_offsets(&machine.dirty_log()?);
            return Ok(offsets.into_iter().map(number).collect());
        }
        let mut pages = machine.ram.restored().map(Memory::maybe_changed).unwrap_or_default();
        pages.extend(number(machine.ram.restored_len())..number(self.memory_extent()));
        Ok(pages)
    }
}
