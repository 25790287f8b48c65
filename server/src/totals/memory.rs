//! The total for memory, and how near to it the server is.

use std::fmt;
use std::num::NonZero;
use std::time::Duration;

use thawbox::{Error, Result, WorkerGroup};
use thawbox_units::show_size;

use super::host::HostMemory;

/// More bytes than a guest on one core can take in a second, and than all of them can together.
const RATE_PER_CORE: u64 = 8 << 30;
const MOST_RATE: u64 = 64 << 30;

pub struct MemoryTotal {
    pub bytes: u64,
    host: HostMemory,
    /// The most bytes that the guests can take in a second.
    rate: u64,
}

/// Each calls for what the ones before it do, too.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Pressure {
    None,
    /// Idle sandboxes are paused.
    High,
    /// New ones are refused.
    Full,
    /// All guests stand still until there is room.
    Exhausted,
}

/// The memory in use at one moment.
#[derive(Clone, Copy)]
pub struct Reading {
    pub used: u64,
    /// The total, or less while other programs hold what it counted on.
    allowed: u64,
    total: u64,
}

impl MemoryTotal {
    /// By default a quarter is left to the page cache, which holds the templates, and to others.
    pub fn new(bytes: Option<u64>) -> Result<Self> {
        let host = HostMemory::find("/".as_ref()).ok_or_else(|| {
            Error::InvalidInput("cannot tell how much memory the host has; mount /proc".into())
        })?;
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get) as u64;
        let rate = (cores * RATE_PER_CORE).min(MOST_RATE);
        Ok(Self { bytes: bytes.unwrap_or(host.size / 4 * 3), host, rate })
    }

    pub fn read(&self, group: &WorkerGroup) -> Reading {
        let (used, reserve) = (group.memory(), (self.host.size / 8).min(512 << 20));
        let possible = (used + self.host.available()).saturating_sub(reserve);
        Reading { used, allowed: possible.min(self.bytes), total: self.bytes }
    }

    /// How long the guests need at the least, to take all that is left.
    pub fn time_left(&self, reading: Reading) -> Duration {
        Duration::from_secs_f64(
            reading.allowed.saturating_sub(reading.used) as f64 / self.rate as f64,
        )
    }
}

impl Reading {
    pub fn pressure(self) -> Pressure {
        match self.used * 10 / self.allowed.max(1) {
            ..8 => Pressure::None,
            8 => Pressure::High,
            9 => Pressure::Full,
            _ => Pressure::Exhausted,
        }
    }
}

/// Says what is short, and what to do.
impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [used, allowed, total] = [self.used, self.allowed, self.total].map(show_size);
        write!(f, "the server holds {used} of memory, ")?;
        match self.allowed < self.total {
            true => write!(
                f,
                "and the host can spare it only {allowed} of its --total-memory of {total}; \
                 kill or pause some sandboxes, or free memory on the host"
            ),
            false => write!(
                f,
                "and its total is {total}; kill or pause some sandboxes, or raise --total-memory"
            ),
        }
    }
}
