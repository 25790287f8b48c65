//! How much the disk has been used.

use abi::disk::Operation;

use crate::prelude::*;
use crate::process::{self, Count};

/// The requests of one kind so far.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub requests: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
}

frame::global! {
    /// Reads, writes and discards.
    static TRAFFIC: [Cell<Traffic>; 3] = Default::default();
}

/// Reads, writes and discards.
pub fn traffic() -> [Traffic; 3] {
    TRAFFIC.each_ref().map(Cell::get)
}

/// Counts a request, also for the thread that has had to wait for it.
pub(super) fn count(operation: Operation, pages: usize, nanoseconds: u64) {
    let (index, count) = match operation {
        Operation::Read => (0, Some(Count::DiskBytesRead)),
        Operation::Write => (1, Some(Count::DiskBytesWritten)),
        Operation::Trim => (2, None),
        _ => return,
    };
    let bytes = (pages * PAGE_SIZE) as u64;
    TRAFFIC[index].update(|sum| Traffic {
        requests: sum.requests + 1,
        bytes: sum.bytes + bytes,
        nanoseconds: sum.nanoseconds + nanoseconds,
    });
    process::current().zip(count).inspect(|(thread, count)| thread.count(*count, bytes));
}
