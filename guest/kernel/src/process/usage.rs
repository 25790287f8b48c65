//! What threads and processes have used.

use core::ops::{Add, Index};

use frame::clock::monotonic;

use super::{Process, Thread};
use crate::prelude::*;

/// What is counted for each thread.
#[derive(Clone, Copy)]
pub enum Count {
    /// The touches of a missing page, by the program or for it. Each may bring many pages.
    Faults,
    /// Those of them that had to read the disk.
    DiskFaults,
    /// The times that it has given up the CPU, and the times that it has lost it.
    Waits,
    Preemptions,
    ReadCalls,
    WriteCalls,
    /// What those calls moved, to or from any kind of file.
    BytesRead,
    BytesWritten,
    DiskBytesRead,
    DiskBytesWritten,
}

const COUNTS: usize = Count::DiskBytesWritten as usize + 1;

/// A thread's counts so far.
pub(super) type Counts = [Cell<u64>; COUNTS];

/// CPU time in nanoseconds, memory in bytes, and each [`Count`].
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub user: u64,
    pub system: u64,
    pub peak_resident: usize,
    counts: [u64; COUNTS],
}

impl Usage {
    pub fn total(self) -> u64 {
        self.user + self.system
    }

    /// The faults that did not read the disk.
    pub fn minor_faults(&self) -> u64 {
        self[Count::Faults].saturating_sub(self[Count::DiskFaults])
    }
}

impl Index<Count> for Usage {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        &self.counts[count as usize]
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            user: self.user + other.user,
            system: self.system + other.system,
            peak_resident: self.peak_resident.max(other.peak_resident),
            counts: core::array::from_fn(|index| self.counts[index] + other.counts[index]),
        }
    }
}

impl Thread {
    #[inline]
    pub fn count(&self, count: Count, amount: u64) {
        self.counts[count as usize].update(|sum| sum + amount);
    }

    #[inline]
    pub fn counted(&self, count: Count) -> u64 {
        self.counts[count as usize].get()
    }

    pub fn usage(&self) -> Usage {
        let unfinished = self.away_since.get().map_or(0, |since| monotonic() - since);
        let user = self.user_time.get() + unfinished;
        Usage {
            user,
            system: self.task.runtime().saturating_sub(user),
            peak_resident: self.peak_pages.get() * PAGE_SIZE,
            counts: self.counts.each_ref().map(Cell::get),
        }
    }
}

impl Process {
    /// What the process's threads have used, living and dead.
    pub fn usage(&self) -> Usage {
        self.threads.borrow().values().fold(self.spent.get(), |sum, thread| sum + thread.usage())
    }

    /// The same, with what the children that it has waited for have used.
    pub fn usage_with_children(&self) -> Usage {
        self.usage() + self.spent_by_children.get()
    }
}

/// What all processes have used, living and dead.
pub fn machine_usage() -> Usage {
    // One that nobody waited for has left its usage to process 1.
    super::all().iter().fold(Usage::default(), |sum, process| sum + process.usage_with_children())
}
