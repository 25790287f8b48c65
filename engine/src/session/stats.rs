//! What a command's isolation has cost.

use std::collections::BTreeMap;
use std::time::Duration;

use abi::message::Counts;

use thawbox_vm::Counters;

/// No system call has a longer name.
const MAX_NAME: usize = 32;

/// The figures that [`Command::stats`](crate::Command::stats) asks for.
///
/// The calls and faults are those of the command's processes, and are the guest's word. The exits
/// and times are the whole guest's while the command ran. The times add up to
/// [`Report::cpu_time`](crate::Report::cpu_time). Linux tells the host's part from the guest's by a
/// sample at each tick, so that split is rough for a command that takes under 100 ms.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// How often each system call was made, by its name.
    pub syscalls: BTreeMap<String, u64>,
    /// The page faults that reached the guest's kernel.
    pub page_faults: u64,
    /// How often the guest stopped for Thawbox: to pass bytes, to wait, to grow or at a timer.
    pub exits: u64,
    /// All exits, with those that KVM served by itself. Linux counts them from 5.14 on.
    pub kvm_exits: Option<u64>,
    /// The CPU time in programs.
    pub program_time: Duration,
    /// The CPU time in the guest's kernel.
    pub kernel_time: Duration,
    /// The CPU time in KVM, in the rest of the host's kernel, and in Thawbox.
    pub host_time: Duration,
}

impl Stats {
    /// The guest's clock runs on while the host works for it. So its word only divides the time that
    /// the host has seen it run.
    pub(super) fn new(counts: Counts, [before, after]: [Counters; 2], cpu_time: Duration) -> Self {
        let system_time = after.system_time.saturating_sub(before.system_time);
        let in_exchanges = after.cpu_time.saturating_sub(before.cpu_time);
        let in_guest = in_exchanges.saturating_sub(system_time).min(cpu_time);
        let [program, kernel] = [counts.program_time, counts.kernel_time].map(|it| it as f64);
        let program_time = in_guest.mul_f64(program / (program + kernel).max(1.0)).min(in_guest);
        let syscalls = counts.calls.into_iter().filter_map(|(name, count)| {
            let is_plain = name.iter().all(|&it| it.is_ascii_alphanumeric() || it == b'_');
            let is_name = is_plain && (1..=MAX_NAME).contains(&name.len());
            Some((String::from_utf8(name).ok().filter(|_| is_name)?, count))
        });
        Self {
            syscalls: syscalls.collect(),
            page_faults: counts.page_faults,
            exits: after.exits.saturating_sub(before.exits),
            kvm_exits: after.kvm_exits.zip(before.kvm_exits).map(|(a, b)| a.saturating_sub(b)),
            program_time,
            kernel_time: in_guest - program_time,
            host_time: cpu_time - in_guest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_can_neither_add_time_nor_name_what_it_likes() {
        let time = Duration::from_millis;
        let after = Counters { cpu_time: time(90), system_time: time(10), ..Counters::default() };
        for (program_time, kernel_time, times) in
            [(3, 1, [60, 20, 20]), (u64::MAX, u64::MAX, [40, 40, 20]), (0, 0, [0, 80, 20])]
        {
            let names = [&b"read"[..], b"\x1b[2J", b"", &[b'a'; 100]];
            let calls = names.map(|name| (name.to_vec(), 1)).into();
            let counts = Counts { calls, page_faults: 0, program_time, kernel_time };
            let stats = Stats::new(counts, [Counters::default(), after], time(100));
            assert_eq!([stats.program_time, stats.kernel_time, stats.host_time], times.map(time));
            assert_eq!(Vec::from_iter(stats.syscalls.into_keys()), ["read"]);
        }
    }
}
