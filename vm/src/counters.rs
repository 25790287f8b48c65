//! Running totals of the host's work for a guest.

use std::cell::Cell;
use std::ops::Add;
use std::time::{Duration, Instant};

use kvm_ioctls::VcpuFd;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use thawbox_sys::process::thread_system_time;

use crate::kvm;

/// The totals for one CPU, or for all of a guest's.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counters {
    /// How often a vCPU has returned to this crate.
    pub exits: u64,
    /// How often one has left the guest at all.
    pub kvm_exits: Option<u64>,
    /// As [`Vm::cpu_time`](crate::Vm::cpu_time).
    pub cpu_time: Duration,
    /// The time of the vCPUs' threads in the host's kernel.
    pub system_time: Duration,
}

impl Counters {
    /// Joins this crate's own counts to those that Linux keeps for `vcpu` and the calling thread.
    pub(crate) fn read(vcpu: &VcpuFd, exits: u64, cpu_time: Duration) -> Self {
        let (kvm_exits, system_time) = (kvm::count_exits(vcpu), thread_system_time());
        Self { exits, kvm_exits, cpu_time, system_time }
    }
}

impl Add for Counters {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            exits: self.exits + other.exits,
            kvm_exits: self.kvm_exits.zip(other.kvm_exits).map(|(a, b)| a + b),
            cpu_time: self.cpu_time + other.cpu_time,
            system_time: self.system_time + other.system_time,
        }
    }
}

/// The CPU time of the calling thread, with that of the guests that it has run.
///
/// Reading it is a system call, and a command and its exchanges ask at nearly the same moments. So
/// for a moment after a reading the thread is taken to have kept its core, which may be that much too high.
pub fn thread_cpu_time() -> Duration {
    const MOMENT: Duration = Duration::from_micros(15);

    thread_local! {
        static LAST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
    }

    let now = Instant::now();
    match LAST.get() {
        Some((read_at, time)) if now - read_at < MOMENT => time + (now - read_at),
        _ => {
            let time = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
            LAST.set(Some((now, time)));
            time
        }
    }
}
