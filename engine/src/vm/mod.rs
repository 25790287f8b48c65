//! A guest on this process's KVM, behind the [`Link`] interface.
//!
//! The vCPU runs on the caller's thread, so the host looks at guest memory only while the guest is
//! stopped. Nothing found there is trusted.

mod boot;
mod channel;
mod hypervisor;
mod kick;
mod machine;
mod ram;
mod run;
mod state;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use abi::control;
use abi::layout::BLOCK;
use abi::ring::Shared;
use memmap2::MmapRaw;
use rustix::time::{ClockId, clock_gettime};
use thawbox_snapshotter::Memory;

use self::channel::Outbox;
pub use self::hypervisor::Hypervisor;
use self::kick::Kicker;
use self::machine::Machine;
use self::ram::Ram;
use self::run::Schedule;
pub use self::state::{State, VERSION as STATE_VERSION};
use crate::kernel::Kernel;
use crate::link::{Frozen, Link, Packet, Wait};
use crate::{Error, Restore, RestoreMode, Result, trace};

pub struct Vm {
    machine: Machine,
    kernel: &'static Kernel,
    initial: Arc<State>,
    outbox: Outbox,
    schedule: Schedule,
    kicker: Arc<Kicker>,
    cpu_time: Duration,
    /// What stopped the guest for good, held back while its last packets are handed over.
    failure: Option<Error>,
}

impl Vm {
    /// Starts a kernel from its first instruction, or resumes it from a snapshot.
    ///
    /// `limit` is whole blocks, with room for the kernel or the snapshot.
    pub fn start(
        kernel: &'static Kernel,
        image: Arc<MmapRaw>,
        snapshot: Option<(Memory, Arc<State>)>,
        limit: u64,
    ) -> Result<Self> {
        let hypervisor = Hypervisor::get()?;
        let (memory, state) = snapshot.unzip();
        let ram = Ram::new(memory, limit)?;
        let initial = match state {
            Some(state) => state,
            None => trace::phase("load kernel", || {
                let root = boot::load_kernel(&ram, kernel, image.len() as u64);
                State::at_boot(hypervisor, kernel.entry(), root).map(Arc::new)
            })?,
        };
        let machine = Machine::new(hypervisor, image, ram, &initial)?;
        machine.ram.check()?;
        Ok(Self {
            machine,
            kernel,
            initial,
            outbox: Outbox::default(),
            schedule: Schedule::default(),
            kicker: Arc::default(),
            cpu_time: Duration::ZERO,
            failure: None,
        })
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Link for Vm {
    fn send(&mut self, packet: Packet) {
        if self.failure.is_none() {
            self.outbox.push(packet);
        }
    }

    fn backlog(&self) -> usize {
        self.outbox.bytes()
    }

    fn exchange(&mut self, wait: Wait, received: &mut VecDeque<Packet>) -> Result<()> {
        if self.failure.is_none() {
            let before = thread_cpu_time();
            self.failure = self.run(wait, received).err();
            self.cpu_time += thread_cpu_time().saturating_sub(before);
        }
        match &mut self.failure {
            Some(failure) if received.is_empty() => {
                Err(std::mem::replace(failure, Error::protocol("has already failed")))
            }
            _ => Ok(()),
        }
    }

    fn waker(&self) -> Waker {
        self.kicker.clone().into()
    }

    fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    fn memory_extent(&self) -> u64 {
        let claimed = self.machine.ram.load(control!(ram_extent));
        claimed.clamp(BLOCK, self.machine.ram_size()).next_multiple_of(BLOCK)
    }

    fn restore(&self) -> Restore {
        let memory = self.machine.ram.restored();
        let stats = memory.map(Memory::stats).unwrap_or_default();
        let mode = RestoreMode::from_snapshotter(memory.map(Memory::mode));
        Restore { mode, faults: stats.faults, pages_prefetched: stats.pages_prefetched }
    }

    fn freeze(&mut self) -> Result<Option<Frozen>> {
        if !self.schedule.is_idle() || self.outbox.bytes() > 0 || self.failure.is_some() {
            return Ok(None);
        }
        let state = self.machine.save(&self.initial)?.encode();
        let memory = self.machine.ram.copy(self.memory_extent());
        self.machine.ram.check()?;
        Ok(Some(Frozen { memory, state }))
    }

    fn working_set(&self) -> Vec<u32> {
        self.machine.ram.restored().map(Memory::touched).unwrap_or_default()
    }
}
