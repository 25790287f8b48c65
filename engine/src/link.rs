//! The one interface through which a [`Session`](crate::Session) reaches its guest.
//!
//! Only packets and plain data cross it, so the VM can as well be in another process, or be run by
//! another thread.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use thawbox_vm::{Counters, Packet, Wait};

use crate::{Restore, Result};

/// The way to a guest. The methods that a [`Vm`](thawbox_vm::Vm) has too are described there.
pub trait Link: Send {
    fn send(&mut self, packet: Packet);
    fn backlog(&self) -> usize;
    fn exchange(&mut self, wait: Wait, received: &mut VecDeque<Packet>) -> Result<()>;
    fn waker(&self) -> Waker;
    fn counters(&mut self) -> Result<Counters>;
    fn idle_time(&self) -> Duration;
    fn memory_extent(&self) -> u64;
    fn restore(&self) -> Restore;

    /// A clock of the CPU time that the guest costs the host, while the calling thread does nothing
    /// but converse with it. Dealing with its packets counts, or a flood of them would be free.
    fn cpu_clock(&self) -> Duration;

    /// If others talk to the same guest, a number for a stream or a request that none of them has.
    /// Only packets with the numbers that it has claimed reach this link.
    fn claim_id(&mut self) -> Option<u32> {
        None
    }

    /// Gives up the numbers claimed so far.
    fn release_ids(&mut self) {}
}
