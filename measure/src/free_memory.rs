//! The host's free memory, whose fall also shows what its kernel has spent.

use std::time::Duration;
use std::{fs, io, thread};

use thawbox::snapshotter::PAGE_SIZE;

/// `MemAvailable` in bytes, plus the free pages that each CPU keeps to itself. Those can be hundreds
/// of megabytes, and would hide as much of a change.
pub fn free_memory() -> io::Result<u64> {
    let sum = |path, label| -> io::Result<u64> {
        let text = fs::read_to_string(path)?;
        let rests = text.lines().filter_map(|line| line.trim_start().strip_prefix(label));
        Ok(rests.filter_map(|rest| rest.split_whitespace().next()?.parse::<u64>().ok()).sum())
    };
    let kept = sum("/proc/zoneinfo", "count:").unwrap_or(0) * PAGE_SIZE as u64;
    Ok(sum("/proc/meminfo", "MemAvailable:")? * 1024 + kept)
}

/// [`free_memory`], once the kernel has stopped freeing what has just ended, or after a second.
pub fn settled_free_memory() -> io::Result<u64> {
    let mut last = free_memory()?;
    for _ in 0..25 {
        thread::sleep(Duration::from_millis(40));
        let before = std::mem::replace(&mut last, free_memory()?);
        if before.abs_diff(last) < 256 << 10 {
            break;
        }
    }
    Ok(last)
}
