//! A guest, as its owner drives it.

mod calls;
mod restore;
mod run;
mod save;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use abi::control;
use abi::layout::{BLOCK, PAGE};
use abi::ring::Shared;
use thawbox_snapshotter::Memory;
use thawbox_sys::kick::Kicker;

pub use self::restore::{Baseline, RestorePlan};
use self::run::Schedule;
pub use self::run::Wait;
pub use self::save::{Checkpoint, Medium, Usage};
use crate::admission::{Busy, Permit};
use crate::channel::Outbox;
use crate::counters::{Counters, thread_cpu_time};
use crate::cpus::Cpus;
use crate::discard::Discards;
use crate::disk::{Disk, DiskPlan, DiskRation};
use crate::machine::{Empty, Machine};
use crate::prefault::Prefaulter;
use crate::ram::Ram;
use crate::rewind::Rewinder;
use crate::{
    Error, Hypervisor, Image, Kernel, Packet, Restore, RestoreMode, Result, Service, State, boot,
    trace,
};

/// A VM. Dropping it gives everything back, but for a few [huge pages](Memory::recycle).
// The fields are dropped in this order, so the machine goes before the memory that it was shown.
pub struct Vm {
    /// Only a guest that has just been restored can have one.
    prefaulter: Option<Prefaulter>,
    /// Most guests start none.
    cpus: Option<Cpus>,
    max_cpus: u32,
    machine: Machine,
    rewinder: Option<Rewinder>,
    disk: Disk,
    volumes: Option<Box<dyn Service>>,
    kernel: &'static Kernel,
    initial: Arc<State>,
    outbox: Outbox,
    discards: Discards,
    schedule: Schedule,
    kicker: Arc<Kicker>,
    cpu_time: Duration,
    /// The dirty log is of the changes since a snapshot of this VM, and no longer since its start.
    is_tracked: bool,
    is_rewound: bool,
    /// What stopped the guest for good, held back while its last packets are handed over.
    failure: Option<Error>,
}

impl Vm {
    /// Starts a kernel from its first instruction. `limit` is whole blocks, with room for it.
    pub fn boot(kernel: &'static Kernel, image: Arc<Image>, limit: u64) -> Result<Self> {
        let ram = Ram::new(None, limit)?;
        let state = trace::phase("load kernel", || {
            let root = boot::load_kernel(&ram, kernel, image.size());
            State::at_boot(Hypervisor::get()?, kernel, root)
        })?;
        let state = Arc::new(state);
        let machine = Machine::new(Empty::new(&state, false)?, image, ram)?;
        Ok(Self::new(machine, kernel, state))
    }

    /// Resumes a snapshot. `limit` is whole blocks, with room for it. `restore` is given work that
    /// it may do while it would otherwise wait.
    pub fn resume(
        kernel: &'static Kernel,
        image: Arc<Image>,
        state: Arc<State>,
        restore: impl FnOnce(&mut dyn FnMut()) -> Result<Memory>,
        limit: u64,
    ) -> Result<Self> {
        let _permit = Permit::wait();
        // Memory comes first: once there is a VM, each change to a mapping is reported to it.
        let (create, mut empty) = (|| Empty::new(&state, false), None);
        let memory = trace::phase("restore memory", || restore(&mut || empty = Some(create())))?;
        let ram = Ram::new(Some(memory), limit)?;
        image.read_ahead(&state.image_use);
        let machine = Machine::new(empty.unwrap_or_else(create)?, image, ram)?;
        Ok(Self::new(machine, kernel, state))
    }

    /// Gives a guest that has not run yet its disk. Without one it can write no file.
    #[must_use]
    pub fn with_disk(self, plan: DiskPlan) -> Self {
        Self { disk: Disk::new(plan), ..self }
    }

    /// Lets a guest that has not run since its start, a rewind or a freeze use so many CPUs.
    pub fn allow_cpus(&mut self, count: u32) {
        self.max_cpus = count.clamp(1, control::MAX_CPUS);
    }

    /// Has `service` answer the guest's calls for its volumes. Without one, each answer is zero.
    pub fn serve_volumes(&mut self, service: Box<dyn Service>) {
        self.volumes = Some(service);
    }

    /// Has KVM finish making the VM, which it otherwise does as the guest first runs.
    pub fn prime(&mut self) -> Result<()> {
        self.machine.prime()?;
        self.prefaulter.iter().for_each(Prefaulter::wait_until_loaded);
        Ok(())
    }

    fn new(machine: Machine, kernel: &'static Kernel, initial: Arc<State>) -> Self {
        Self {
            prefaulter: None,
            cpus: None,
            max_cpus: 1,
            machine,
            rewinder: None,
            disk: Disk::default(),
            volumes: None,
            kernel,
            initial,
            outbox: Outbox::default(),
            discards: Discards::default(),
            schedule: Schedule::default(),
            kicker: Arc::default(),
            cpu_time: Duration::ZERO,
            is_tracked: false,
            is_rewound: false,
            failure: None,
        }
    }

    /// Queues a packet for the guest.
    pub fn send(&mut self, packet: Packet) {
        if self.failure.is_none() {
            self.outbox.push(packet);
        }
    }

    /// The bytes queued that the guest has had no room for.
    pub fn backlog(&self) -> usize {
        self.outbox.bytes()
    }

    /// Runs the guest until it has sent packets, the backlog has cleared, the waker is used or
    /// `wait` is over. It may return sooner. After an error the guest never runs again.
    pub fn exchange(&mut self, wait: Wait, received: &mut VecDeque<Packet>) -> Result<()> {
        if self.failure.is_none() {
            let (before, _busy) = (thread_cpu_time(), Busy::new());
            self.failure = self.run(wait, received).err();
            self.hold_cpus();
            self.cpu_time += thread_cpu_time().saturating_sub(before);
        }
        match &mut self.failure {
            Some(failure) if received.is_empty() => {
                Err(std::mem::replace(failure, Error::protocol("has already failed")))
            }
            _ => Ok(()),
        }
    }

    /// Ends the current or the next exchange, from any thread.
    pub fn waker(&self) -> Waker {
        self.kicker.clone().into()
    }

    /// How long the guest has been idle in exchanges so far.
    pub fn idle_time(&self) -> Duration {
        self.schedule.slept
    }

    /// The CPU time spent in exchanges so far, by all of the guest's CPUs.
    pub fn cpu_time(&self) -> Duration {
        self.cpu_time + self.further_cpu_time()
    }

    /// The part of that which was not on the caller's thread.
    pub fn further_cpu_time(&self) -> Duration {
        self.cpus.as_ref().map_or(Duration::ZERO, Cpus::cpu_time)
    }

    /// What the host has done for the guest so far. It takes several system calls.
    pub fn counters(&self) -> Counters {
        let further = self.cpus.iter().flat_map(Cpus::counters);
        further.fold(self.machine.counters(self.cpu_time), |sum, cpu| sum + cpu)
    }

    /// The most RAM that the guest can have had in use, in bytes.
    pub fn memory_extent(&self) -> u64 {
        let claimed = self.machine.ram.load(control!(ram_extent));
        claimed.clamp(BLOCK, self.machine.ram_size()).next_multiple_of(BLOCK)
    }

    /// The bytes that the guest's disk takes on the host, besides those in its snapshot.
    pub fn disk_used(&self) -> u64 {
        self.disk.used()
    }

    /// Keeps the disk within a part of a total, besides its own limit.
    pub fn ration_disk(&mut self, ration: Option<DiskRation>) {
        self.disk.ration = ration;
    }

    /// The further bytes that the guest is waiting for. If the ration of the next exchange does not
    /// cover them, it is told that the host's disk is full.
    pub fn disk_wanted(&self) -> Option<u64> {
        self.disk.wanted_for(self.schedule.disk_request?)
    }

    /// The bytes that the guest says its files take, on its disk or on their way there.
    pub fn files_size(&self) -> u64 {
        self.machine.ram.load(control!(file_pages)).saturating_mul(PAGE).min(self.disk.limit())
    }

    /// The RAM that the guest says it has in use now, in bytes. For one that does not say, the
    /// [most](Self::memory_extent).
    pub fn memory_used(&self) -> u64 {
        match self.machine.ram.load(control!(ram_used)) {
            0 => self.memory_extent(),
            claimed => claimed.min(self.memory_extent()),
        }
    }

    /// The addresses in this process of all the RAM that the guest can reach now.
    pub fn ram_addresses(&self) -> [Range<usize>; 2] {
        self.machine.ram.host_ranges(0..self.machine.ram_size())
    }

    /// How the guest's memory was restored.
    pub fn restore(&self) -> Restore {
        let memory = self.machine.ram.restored();
        let stats = memory.map(Memory::stats).unwrap_or_default();
        let mode = RestoreMode::from_snapshotter(memory.map(Memory::mode));
        let (faults, pages_prefetched) = (stats.faults, stats.pages_prefetched);
        Restore { mode, faults, pages_prefetched, rewound: self.is_rewound }
    }

    /// Makes a VM that came from a [`Baseline`] as it was before it first ran, and says whether it
    /// did. If not, the VM must go.
    pub fn rewind(&mut self) -> Result<bool> {
        if self.discards.has_any() {
            return Ok(false);
        }
        let Self { rewinder: Some(rewinder), is_tracked: false, failure: None, .. } = self else {
            return Ok(false);
        };
        (self.outbox, self.schedule, self.cpu_time) = Default::default();
        (self.is_rewound, self.max_cpus) = (true, 1);
        self.cpus.iter().try_for_each(Cpus::finish_exits)?;
        self.disk.reset();
        self.volumes.iter_mut().for_each(|service| service.reset());
        self.machine.wipe_window()?;
        trace::phase("rewind", || {
            // Further CPUs must find the memory mended.
            if !rewinder.rewind(&mut self.machine, &self.initial, self.cpus.is_none())? {
                return Ok(false);
            }
            self.cpus.iter().try_for_each(Cpus::wipe).map(|()| true)
        })
    }
}
