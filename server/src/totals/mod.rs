//! What all of a server's sandboxes may hold together.
//!
//! Their limits add up to far more than a host has, and most use little of them. So it is their real
//! use that counts, as Linux tells it. A thread looks at that, more often as less is left, and stops all
//! guests once it is gone. Making room again is the [service's](crate::service) job.

mod host;
mod memory;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use thawbox::{Error, WorkerGroup};

use self::memory::MemoryTotal;
pub use self::memory::{Pressure, Reading};
use crate::Config;
use crate::failure::{Failure, Result};

/// The time between two looks.
const SOONEST: Duration = Duration::from_millis(5);
const LATEST: Duration = Duration::from_secs(1);

pub struct Totals {
    /// All workers of the server's.
    pub group: WorkerGroup,
    pub memory: MemoryTotal,
    /// At the last look, little was left.
    was_short: AtomicBool,
}

impl Totals {
    pub fn new(config: &Config) -> thawbox::Result<Arc<Self>> {
        let memory = MemoryTotal::new(config.total_memory)?;
        Ok(Arc::new(Self { group: WorkerGroup::default(), memory, was_short: true.into() }))
    }

    pub fn read_memory(&self) -> Reading {
        self.memory.read(&self.group)
    }

    /// Refuses a new sandbox if there is too little room for it. That costs nothing while there is much.
    pub fn check_room(&self) -> Result<()> {
        if !self.was_short.load(Ordering::Relaxed) {
            return Ok(());
        }
        let reading = self.read_memory();
        (reading.pressure() < Pressure::Full)
            .then_some(())
            .ok_or_else(|| Failure::busy(reading.to_string()))
    }

    /// Starts the thread, which lasts as long as this does. It sends whenever room should be made.
    pub fn watch(self: &Arc<Self>) -> thawbox::Result<Receiver<()>> {
        let ((alarm, alarms), totals) = (mpsc::sync_channel(1), Arc::downgrade(self));
        let look = move || {
            let totals = Weak::upgrade(&totals)?;
            let reading = totals.read_memory();
            totals.group.throttle(reading.pressure() == Pressure::Exhausted);
            totals.was_short.store(reading.pressure() >= Pressure::High, Ordering::Relaxed);
            if reading.pressure() >= Pressure::High {
                // One that waits already is as good.
                let _ = alarm.try_send(());
            }
            Some(totals.memory.time_left(reading).clamp(SOONEST, LATEST))
        };
        let watch = move || std::iter::from_fn(look).for_each(thread::sleep);
        let thread = thread::Builder::new().name("thawbox-totals".into()).spawn(watch);
        thread.map_err(Error::system("start the server's threads")).and(Ok(alarms))
    }
}
