//! What an owner makes of a worker's words, since a guest may have taken the worker over.

use std::io;
use std::time::Duration;

use abi::control::{MAX_BACKTRACE, MAX_TEXT};
use thawbox_snapshotter::Error as SnapshotError;

use super::protocol::{Fault, Launch, Progress};
use crate::{Error, printable};

/// Over a century, and far from where a sum of times overflows.
const MAX_TIME: Duration = Duration::from_secs(u32::MAX as u64);

/// In characters: a guest's own text, with the words around it.
const MAX_REASON: usize = MAX_TEXT + 256;
const MAX_CALLER: usize = 512;

/// What stands before each frame of a backtrace.
const AT: &str = "\n    at ";

/// The limits that a VM was launched with, in bytes.
#[derive(Clone, Copy)]
pub struct Bounds {
    memory: u64,
    disk: u64,
}

impl Bounds {
    pub fn of(&Launch { memory, disk, .. }: &Launch) -> Self {
        Self { memory, disk }
    }

    /// Refuses figures that no such VM can have. The owner adds them up, charges them to a group's
    /// totals, and scans the addresses.
    pub fn check(self, progress: Progress) -> io::Result<Progress> {
        let Progress { memory_extent, memory_used, files_size, disk_used, .. } = progress;
        let [first, second] = progress.ram_addresses.clone().map(|part| part.len() as u64);
        let memory = [memory_extent, memory_used, first.saturating_add(second)];
        let disk = [files_size, disk_used.saturating_add(progress.disk_wanted.unwrap_or(0))];
        let is_possible = memory.iter().all(|&bytes| bytes <= self.memory)
            && disk.iter().all(|&bytes| bytes <= self.disk)
            && progress.cpu_time.max(progress.idle_time) <= MAX_TIME
            && u32::try_from(progress.backlog).is_ok();
        is_possible
            .then_some(progress)
            .ok_or_else(|| io::Error::other("it gave impossible figures"))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Crashed(reason) => {
                let limits = [MAX_REASON].into_iter().chain([MAX_CALLER; MAX_BACKTRACE]);
                let lines = reason.split(AT).zip(limits).map(|(text, most)| line(text, most));
                Self::Crashed(Vec::from_iter(lines).join(AT))
            }
            Fault::Damaged(what) => {
                SnapshotError::Damaged { path: "(lent)".into(), what: line(&what, MAX_REASON) }
                    .into()
            }
            Fault::Other(reason) => Self::Worker(line(&reason, MAX_REASON)),
        }
    }
}

fn line(text: &str, most: usize) -> String {
    printable(String::from_iter(text.chars().take(most)))
}
