//! The one interface through which a sandbox drives its VM.
//!
//! Only packets and plain data cross it, so the VM can as well be in another process.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::task::Waker;
use std::time::{Duration, Instant};

use abi::packet::Kind;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::vm::Vm;
use crate::{Restore, Result};

/// One packet of the channel.
#[derive(Clone, Debug)]
pub struct Packet {
    pub kind: Kind,
    pub id: u32,
    pub payload: Vec<u8>,
}

/// What, besides the guest, ends an [`exchange`](Link::exchange).
#[derive(Clone, Copy, Default)]
pub struct Wait<'a> {
    pub until: Option<Instant>,
    /// Descriptors that the caller is waiting to write to.
    pub writable: &'a [BorrowedFd<'a>],
}

/// A VM. Dropping it gives everything back.
pub trait Link: Send {
    /// Queues a packet for the guest.
    fn send(&mut self, packet: Packet);

    /// The bytes queued that the guest has had no room for.
    fn backlog(&self) -> usize;

    /// Runs the guest until it has sent packets, the backlog has cleared, the waker is used or
    /// `wait` is over. It may return sooner. After an error the guest never runs again.
    fn exchange(&mut self, wait: Wait, received: &mut VecDeque<Packet>) -> Result<()>;

    /// Ends the current or the next exchange, from any thread.
    fn waker(&self) -> Waker;

    /// The CPU time spent in exchanges so far, by the thread that runs the vCPU.
    fn cpu_time(&self) -> Duration;

    /// What the host has done for the guest so far. It takes several system calls.
    fn effort(&mut self) -> Result<Effort>;

    /// The most RAM that the guest can have had in use, in bytes.
    fn memory_extent(&self) -> u64;

    /// How the guest's memory was restored.
    fn restore(&self) -> Restore;

    /// Makes the VM as it was before it first ran, and says whether it did. If not, it must go.
    fn rewind(&mut self) -> Result<bool>;

    /// Whether the VM is still there. One in another process can vanish.
    fn is_alive(&self) -> bool {
        true
    }

    /// The VM itself, if it is in this process.
    fn local(&mut self) -> Option<&mut Vm> {
        None
    }

    /// The means to save the VM, unless others are using it too.
    fn saving(&mut self) -> Option<&mut dyn Saving> {
        None
    }

    /// Whether others are using the same VM.
    fn is_view(&self) -> bool {
        false
    }

    /// For a view, a number for a stream or a request that no other has. Only packets with the
    /// numbers that it has claimed reach it.
    fn claim_id(&mut self) -> Option<u32> {
        None
    }

    /// Gives up the numbers claimed so far.
    fn release_ids(&mut self) {}
}

/// What a snapshot takes from a guest.
pub trait Saving {
    /// Whether it is in its idle call, with no packet on its way to it.
    fn is_idle(&self) -> bool;

    /// Stops a guest that is idle. Its next entry counts as a resume, since the snapshot will hold
    /// its random key.
    fn freeze(&mut self) -> Result<Standstill>;

    /// Copies out pages of a frozen guest's RAM, one after another.
    fn read_pages(&mut self, pages: &[u32], into: &mut [u8]) -> Result<()>;

    /// Counts changes from now on. Each page then costs a fault when it is first written.
    fn track_changes(&mut self) -> Result<()>;

    /// What the guest has used so far, as far as its way of restoring keeps note.
    fn usage(&mut self) -> Result<Usage>;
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

/// Running totals of the host's work for a guest.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Effort {
    /// How often the vCPU has returned to this crate.
    pub exits: u64,
    /// How often it has left the guest at all.
    pub kvm_exits: Option<u64>,
    /// As [`Link::cpu_time`].
    pub cpu_time: Duration,
    /// The time of the vCPU's thread in the host's kernel.
    pub system_time: Duration,
}

/// A guest that stands still.
#[derive(Default, Serialize, Deserialize)]
pub struct Standstill {
    /// The vCPU's state.
    pub state: Vec<u8>,
    /// The pages that may have changed since the start, or since changes were last tracked.
    pub changed: Vec<u32>,
}

/// The CPU time of the calling thread, with that of the guests that it has run.
pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
