//! Waiting for one request while the rest of the conversation stands still.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use thawbox_vm::Wait;

use super::Handle;
use super::wire::{Event, Wire};
use crate::link::Link;
use crate::{Error, Result};

/// An idle guest ends no wait by itself.
const LOOK_AGAIN: Duration = Duration::from_millis(1);

/// The most that a guest can send of other things meanwhile, in bytes.
const MAX_HELD: usize = 64 << 20;

impl<L: Link + ?Sized> Wire<L> {
    /// Runs the guest and shows `take` what it says about the request `id`, until that has an outcome.
    /// Nothing is sent to the guest, and all else that it says is left for later.
    pub(super) fn attend<T>(
        &mut self,
        id: u32,
        handle: &Handle,
        patience: Duration,
        mut take: impl FnMut(&L, Vec<Event>) -> Option<T>,
    ) -> Result<T> {
        let (started, mut arrived, mut held) = (Instant::now(), VecDeque::new(), 0);
        loop {
            if handle.take_cancel() {
                return Err(Error::Cancelled);
            } else if started.elapsed() > patience {
                return Err(Error::TimedOut(patience));
            } else if held > MAX_HELD {
                return Err(Error::protocol("would not stand still"));
            }
            let wait = Wait { until: Some(Instant::now() + LOOK_AGAIN), writable: &[] };
            self.link.exchange(wait, &mut arrived)?;
            let mut events = Vec::new();
            for packet in arrived.drain(..) {
                if packet.id == id {
                    events.extend(self.decode(packet)?.map(|(_, event)| event));
                } else {
                    held += size_of_val(&packet) + packet.payload.len();
                    self.received.push_back(packet);
                }
            }
            if let Some(outcome) = take(&self.link, events) {
                return Ok(outcome);
            }
        }
    }
}
