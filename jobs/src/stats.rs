//! A result's `stats`, as JSON and as a table.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use thawbox::printable;

#[derive(Serialize, Deserialize)]
pub struct Stats {
    syscalls: BTreeMap<String, u64>,
    page_faults: u64,
    exits: u64,
    kvm_exits: Option<u64>,
    program_us: u64,
    kernel_us: u64,
    host_us: u64,
}

impl From<&thawbox::Stats> for Stats {
    fn from(stats: &thawbox::Stats) -> Self {
        Self {
            syscalls: stats.syscalls.clone(),
            page_faults: stats.page_faults,
            exits: stats.exits,
            kvm_exits: stats.kvm_exits,
            program_us: stats.program_time.as_micros() as u64,
            kernel_us: stats.kernel_time.as_micros() as u64,
            host_us: stats.host_time.as_micros() as u64,
        }
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = [self.program_us, self.kernel_us, self.host_us].map(|it| it as f64 / 1000.0);
        let whole = times.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        for (time, place) in times.iter().zip(["the program", "the guest's kernel", "the host"]) {
            writeln!(f, "{time:>10.1} ms in {place} ({:.0}%)", time / whole * 100.0)?;
        }
        writeln!(f, "{:>10} page faults", self.page_faults)?;
        self.kvm_exits.map_or(Ok(()), |count| writeln!(f, "{count:>10} exits to KVM"))?;
        writeln!(f, "{:>10} exits to Thawbox", self.exits)?;
        let all = self.syscalls.values().fold(0, |sum: u64, &count| sum.saturating_add(count));
        writeln!(f, "{all:>10} system calls")?;
        let mut calls = Vec::from_iter(&self.syscalls);
        calls.sort_by_key(|&(_, count)| Reverse(count));
        calls.iter().try_for_each(|(name, count)| writeln!(f, "{count:>10}   {}", printable(name)))
    }
}
