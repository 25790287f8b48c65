//! What all of a server's sandboxes may hold together.
//!
//! Their limits add up to far more than a host has, and most use little of them. So it is their real
//! use that counts, as Linux tells it. A thread looks at that, more often as less is left, and stops all
//! guests once it is gone. Making room again is the [service's](crate::service) job.
//!
//! A disk needs no such watch: each piece of it is granted before it is written.

mod disk;
mod host;
mod memory;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use axum::http::StatusCode;
use thawbox::{Error, Member, WorkerGroup};

use self::disk::DiskTotal;
pub use self::disk::InUse;
use self::memory::MemoryTotal;
pub use self::memory::{Pressure, Reading};
use crate::Config;
use crate::failure::{Failure, Result};

/// The time between two looks.
const SOONEST: Duration = Duration::from_millis(5);
const LATEST: Duration = Duration::from_secs(1);

const LEAST_DISK: u64 = 16 << 20;

pub struct Totals {
    /// All workers of the server's.
    pub group: WorkerGroup,
    pub memory: MemoryTotal,
    pub disk: DiskTotal,
    /// At the last look, little was left.
    was_short: AtomicBool,
    /// The guests are to stand still even if there is room.
    is_stopping_guests: AtomicBool,
}

impl Totals {
    /// `folder` is the node's.
    pub fn new(config: &Config, folder: PathBuf) -> thawbox::Result<Arc<Self>> {
        let memory = MemoryTotal::new(config.total_memory)?;
        let group = WorkerGroup::default();
        let disk = DiskTotal::new(config.total_disk, folder, &config.store.disks())?;
        disk.refresh(&group)?;
        Ok(Arc::new(Self {
            group,
            memory,
            disk,
            was_short: true.into(),
            is_stopping_guests: false.into(),
        }))
    }

    pub fn read_memory(&self) -> Reading {
        self.memory.read(&self.group)
    }

    /// Refuses a new sandbox that could hardly write a file.
    pub fn check_disk(&self) -> Result<()> {
        self.disk.check(&self.group, LEAST_DISK).map_err(Failure::busy)
    }

    /// Refuses to store a VM whose limit on memory is `memory`, if that might not fit. A pause needs no
    /// room for its disk, which it only moves. It blocks.
    pub fn check_room_to_store(&self, vm: &Member, memory: u64, is_pause: bool) -> Result<()> {
        let disk = if is_pause { 0 } else { vm.disk() };
        let check = |memory| self.disk.check(&self.group, memory + disk);
        let checked = check(memory).or_else(|_| check(vm.memory()));
        checked.map_err(|message| Failure::new(StatusCode::INSUFFICIENT_STORAGE, message))
    }

    /// Refuses another VM if there is too little memory. That costs nothing while there is much.
    pub fn check_memory(&self) -> Result<()> {
        if !self.was_short.load(Ordering::Relaxed) {
            return Ok(());
        }
        let reading = self.read_memory();
        (reading.pressure() < Pressure::Full)
            .then_some(())
            .ok_or_else(|| Failure::busy(reading.to_string()))
    }

    /// Keeps guests that have been stopped from going on until `work` is done.
    pub fn with_guests_stopped(&self, work: impl FnOnce()) {
        self.is_stopping_guests.store(true, Ordering::Relaxed);
        work();
        self.is_stopping_guests.store(false, Ordering::Relaxed);
    }

    /// Starts the thread, which lasts as long as this does. It sends whenever room should be made.
    pub fn watch(self: &Arc<Self>) -> thawbox::Result<Receiver<()>> {
        let ((alarm, alarms), totals) = (mpsc::sync_channel(1), Arc::downgrade(self));
        let look = move || {
            let totals = Weak::upgrade(&totals)?;
            let reading = totals.read_memory();
            let is_stopping = totals.is_stopping_guests.load(Ordering::Relaxed);
            totals.group.throttle(is_stopping || reading.pressure() == Pressure::Exhausted);
            totals.was_short.store(reading.pressure() >= Pressure::High, Ordering::Relaxed);
            if reading.pressure() >= Pressure::High {
                // One that waits already is as good.
                let _ = alarm.try_send(());
            }
            Some(
                totals
                    .memory
                    .time_left(reading)
                    .clamp(SOONEST, if is_stopping { SOONEST } else { LATEST }),
            )
        };
        let watch = move || std::iter::from_fn(look).for_each(thread::sleep);
        let thread = thread::Builder::new().name("thawbox-totals".into()).spawn(watch);
        thread.map_err(Error::system("start the server's threads")).and(Ok(alarms))
    }
}
