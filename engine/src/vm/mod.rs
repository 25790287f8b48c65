//! A guest on this process's KVM, behind the [`Link`] interface.
//!
//! The vCPU runs on the caller's thread, so the host looks at guest memory only while the guest is
//! stopped. Nothing found there is trusted.

mod admission;
mod boot;
mod channel;
mod dirty;
mod effort;
mod hypervisor;
mod image;
mod image_use;
mod kick;
pub mod log;
mod machine;
pub mod pace;
mod ram;
mod restoring;
mod rewind;
mod run;
mod save;
mod state;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use abi::control;
use abi::layout::BLOCK;
use abi::ring::Shared;
use thawbox_snapshotter::Memory;

use self::admission::Turn;
use self::channel::Outbox;
pub use self::hypervisor::Hypervisor;
pub use self::image::{Image, MAX_LAYERS, Shape};
use self::kick::Kicker;
use self::machine::{Chassis, Machine};
use self::ram::Ram;
pub use self::restoring::Restoring;
use self::rewind::Rewinder;
pub use self::rewind::Seed;
use self::run::Schedule;
pub use self::state::{State, VERSION as STATE_VERSION};
use crate::kernel::Kernel;
use crate::link::{Effort, Link, Packet, Saving, Wait, thread_cpu_time};
use crate::{Error, Restore, RestoreMode, Result, trace};

/// The fields are dropped in this order, so the machine goes before the memory that it was shown.
pub struct Vm {
    machine: Machine,
    rewinder: Option<Rewinder>,
    kernel: &'static Kernel,
    initial: Arc<State>,
    outbox: Outbox,
    schedule: Schedule,
    kicker: Arc<Kicker>,
    cpu_time: Duration,
    /// The dirty log is of the changes since a snapshot of this VM, and no longer since its start.
    is_tracked: bool,
    /// What stopped the guest for good, held back while its last packets are handed over.
    failure: Option<Error>,
}

impl Vm {
    /// Starts a kernel from its first instruction. `limit` is whole blocks, with room for it.
    pub fn boot(kernel: &'static Kernel, image: Arc<Image>, limit: u64) -> Result<Self> {
        let ram = Ram::new(None, limit)?;
        let state = trace::phase("load kernel", || {
            let root = boot::load_kernel(&ram, kernel, image.len());
            State::at_boot(Hypervisor::get()?, kernel, root)
        })?;
        let state = Arc::new(state);
        let machine = Machine::new(Chassis::new(&state, false)?, image, ram)?;
        Ok(Self::new(machine, kernel, state))
    }

    /// Resumes a snapshot. `limit` is whole blocks, with room for it.
    pub fn resume(
        kernel: &'static Kernel,
        image: Arc<Image>,
        state: Arc<State>,
        restore: impl FnOnce() -> Result<Memory>,
        limit: u64,
    ) -> Result<Self> {
        let _turn = Turn::wait();
        // Memory comes first: once there is a VM, each change to a mapping is reported to it.
        let ram = Ram::new(Some(trace::phase("restore memory", restore)?), limit)?;
        image.read_ahead(&state.image_use);
        let machine = Machine::new(Chassis::new(&state, false)?, image, ram)?;
        Ok(Self::new(machine, kernel, state))
    }

    /// Has KVM finish making the VM, which it otherwise does as the guest first runs.
    pub fn prime(&mut self) -> Result<()> {
        self.machine.prime()
    }

    fn new(machine: Machine, kernel: &'static Kernel, initial: Arc<State>) -> Self {
        Self {
            machine,
            rewinder: None,
            kernel,
            initial,
            outbox: Outbox::default(),
            schedule: Schedule::default(),
            kicker: Arc::default(),
            cpu_time: Duration::ZERO,
            is_tracked: false,
            failure: None,
        }
    }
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

    fn effort(&mut self) -> Result<Effort> {
        let (exits, kvm_exits) = self.machine.exits();
        Ok(Effort { exits, kvm_exits, cpu_time: self.cpu_time, system_time: effort::system_time() })
    }

    fn memory_extent(&self) -> u64 {
        let claimed = self.machine.ram.load(control!(ram_extent));
        claimed.clamp(BLOCK, self.machine.ram_size()).next_multiple_of(BLOCK)
    }

    fn restore(&self) -> Restore {
        let memory = self.machine.ram.restored();
        let stats = memory.map(Memory::stats).unwrap_or_default();
        let mode = RestoreMode::from_snapshotter(memory.map(Memory::mode));
        let (faults, pages_prefetched) = (stats.faults, stats.pages_prefetched);
        Restore { mode, faults, pages_prefetched, rewound: false }
    }

    fn rewind(&mut self) -> Result<bool> {
        trace::phase("rewind", || self.rewind_fully())
    }

    fn local(&mut self) -> Option<&mut Vm> {
        Some(self)
    }

    fn saving(&mut self) -> Option<&mut dyn Saving> {
        Some(self)
    }
}
