//! Having a spare CPU read a program's pages while the program runs.
//!
//! Under shadow paging, most of a short run in a new VM goes to the host's handling of first touches.
//! What the host maps for one CPU it has mapped for all, so a second can take half of those faults.
//!
//! 1. Before a snapshot, the kernel [plans](AddressSpace::plan_prefault) which pages to read.
//! 2. A host that restores it, and has a core to spare, readies a CPU for that.
//! 3. The kernel [starts](AddressSpace::prefault) it with the program.
//! 4. It ends with the list, or when the host stops it. It knows nothing of the kernel and cannot be
//!    recalled, so the kernel has it stopped [before](stop_in) the space loses an entry.

use alloc::vec::Vec;
use core::cell::Cell;

use abi::control;
use abi::doorbell::Call;
use abi::ring::Shared;

use super::AddressSpace;
use crate::machine;
use crate::physical::Physical;

crate::global! {
    /// The root of the space that the CPU may be in.
    static STARTED_IN: Cell<Option<u64>> = Cell::new(None);
}

impl AddressSpace {
    /// Lists the addresses to read, the likeliest first. The first that cannot be read ends the list.
    pub fn plan_prefault(&self, addresses: impl Iterator<Item = usize>) {
        let list = Vec::from_iter(addresses.chain([0])).leak();
        Physical.store(control!(prefault.list), list.as_ptr().expose_provenance() as u64);
        Physical.store(control!(prefault.root), self.root.address);
        Physical.store(control!(prefault.entry), machine::prefault_entry());
    }

    /// Carries out the plan, if it is for this space and the host is ready.
    pub fn prefault(&self) {
        let is_planned = Physical.load(control!(prefault.entry)) != 0
            && Physical.load(control!(prefault.root)) == self.root.address;
        if is_planned && is_ready() {
            STARTED_IN.set(Some(self.root.address));
            machine::ring(Call::StartPrefault, 0);
        }
    }
}

/// Tells the host that the CPU is of no use once the guest is next idle.
pub fn forget_plan() {
    Physical.store(control!(prefault.entry), 0);
}

/// Returns once the CPU is not in the space with this root.
#[inline]
pub(super) fn stop_in(root: u64) {
    if STARTED_IN.get() == Some(root) && STARTED_IN.take().is_some() && is_ready() {
        machine::ring(Call::StopPrefault, 0);
    }
}

fn is_ready() -> bool {
    Physical.load(control!(prefault.is_ready)) != 0
}
