//! The guest's only way to call the host: an 8-byte write to an address that no memory backs.
//!
//! The address names the call, and the value is its argument. At every call the host empties the
//! guest's ring and refills its own.

use crate::control;
use crate::layout::DOORBELL;
use crate::ring::Shared;

/// What the guest wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Only the exchange of packets. The host then polls for more for a while.
    Exchange,
    /// The same, and attention after the argument's nanoseconds, in place of any earlier deadline.
    Arm,
    /// Like `Arm`, but returns only once there is attention. Only the first CPU may make this call.
    Idle,
    /// More RAM, if the limit allows.
    Grow,
    /// The control page's text, of the argument's length, is a line for the debugging log.
    Log,
    /// The kernel cannot go on. The control page holds a backtrace and, as for `Log`, the reason.
    Crash,
    /// Memory behind the [window](crate::window), if it has none yet.
    Window,
    /// The argument is a request to the [disk](crate::disk).
    Disk,
    /// The guest no longer needs what some pages of its RAM hold. The control page's text lists the
    /// argument's number of [`PageRun`]s, in ascending order and past the first block.
    Discard,
    /// The window has a request for a [volume](crate::volume), of the argument's length.
    Volume,
    /// Starts the CPU with the argument's number, as the control page's `launch` says. A snapshot has
    /// only the first CPU, so after a restore the others must be started again.
    StartCpu,
    /// Has the CPU with the argument's number return from `Park`, now or at its next one, or else
    /// interrupts it. The first CPU also gets attention.
    WakeCpu,
    /// Returns once the calling CPU is woken, or sooner. The deadline stays as it is.
    Park,
    /// The calling CPU waits for another, which may need its core.
    Yield,
    /// Starts the CPU that the control page's `prefault` describes, if the host has one ready.
    StartPrefault,
    /// Returns once that CPU has stopped for good.
    StopPrefault,
}

/// Neighbouring pages of RAM, by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageRun {
    /// The first of them.
    pub first: u32,
    /// The one after the last.
    pub end: u32,
}

impl PageRun {
    /// Reads a run of the control page's list. `index` is below [`control::MAX_DISCARDED_RUNS`].
    pub fn load(memory: &impl Shared, index: u64) -> Self {
        let word = memory.load(control!(text) + 8 * index);
        Self { first: word as u32, end: (word >> 32) as u32 }
    }

    /// Writes one there.
    pub fn store(self, memory: &impl Shared, index: u64) {
        memory.store(control!(text) + 8 * index, u64::from(self.end) << 32 | u64::from(self.first));
    }
}

impl Call {
    /// The guest-physical address to write to.
    pub const fn address(self) -> u64 {
        DOORBELL + 8 * self as u64
    }

    /// The call that a write to `address` makes.
    pub fn at(address: u64) -> Option<Self> {
        use Call::*;
        [Exchange, Arm, Idle, Grow, Log, Crash, Window, Disk, Discard, Volume]
            .into_iter()
            .chain([StartCpu, WakeCpu, Park, Yield, StartPrefault, StopPrefault])
            .find(|call| call.address() == address)
    }
}
