//! A VM, wherever it is. Nothing above this module can tell.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use thawbox_vm::{Checkpoint, Counters, Medium, Packet, Usage, Vm, Wait, thread_cpu_time};

use crate::link::Link;
use crate::volume::{self, Volumes};
use crate::worker::{Member, Remote};
use crate::{Restore, Result};

/// Dropping it destroys the VM. The methods are those of [`Vm`].
pub struct AnyVm(Place);

enum Place {
    Here(Box<Vm>),
    Worker(Box<Remote>),
}

/// Makes the same call to a VM in either place.
macro_rules! either {
    ($place:expr, $vm:ident => $call:expr) => {
        match $place {
            Place::Here($vm) => $call,
            Place::Worker($vm) => $call,
        }
    };
}

impl From<Vm> for AnyVm {
    fn from(vm: Vm) -> Self {
        Self(Place::Here(vm.into()))
    }
}

impl From<Remote> for AnyVm {
    fn from(vm: Remote) -> Self {
        Self(Place::Worker(vm.into()))
    }
}

impl AnyVm {
    /// Whether it is still there. A worker can vanish.
    pub fn is_alive(&self) -> bool {
        !matches!(&self.0, Place::Worker(vm) if !vm.is_alive())
    }

    pub fn member(&self) -> Option<Member> {
        if let Place::Worker(vm) = &self.0 { vm.member.clone() } else { None }
    }

    /// A worker's jail lets it do this at any time.
    pub fn prime(&mut self) -> Result<()> {
        if let Place::Here(vm) = &mut self.0 { Ok(vm.prime()?) } else { Ok(()) }
    }

    /// A worker has seen to this as it started the VM.
    pub fn serve_volumes(&mut self, volumes: &Volumes, disk: u64) {
        if let Place::Here(vm) = &mut self.0 {
            volume::serve(vm, &volumes.granted(), disk);
        }
    }

    pub fn allow_cpus(&mut self, count: u32) {
        either!(&mut self.0, vm => vm.allow_cpus(count));
    }

    pub fn cpu_time(&self) -> Duration {
        either!(&self.0, vm => vm.cpu_time())
    }

    pub fn memory_used(&self) -> u64 {
        either!(&self.0, vm => vm.memory_used())
    }

    pub fn files_size(&self) -> u64 {
        either!(&self.0, vm => vm.files_size())
    }

    pub fn rewind(&mut self) -> Result<bool> {
        either!(&mut self.0, vm => Ok(vm.rewind()?))
    }

    pub fn is_idle(&self) -> bool {
        either!(&self.0, vm => vm.is_idle())
    }

    pub fn freeze(&mut self) -> Result<Checkpoint> {
        either!(&mut self.0, vm => Ok(vm.freeze()?))
    }

    pub fn read_pages(&mut self, medium: Medium, pages: &[u32], into: &mut [u8]) -> Result<()> {
        either!(&mut self.0, vm => Ok(vm.read_pages(medium, pages, into)?))
    }

    pub fn track_changes(&mut self) -> Result<()> {
        either!(&mut self.0, vm => Ok(vm.track_changes()?))
    }

    pub fn usage(&mut self) -> Result<Usage> {
        either!(&mut self.0, vm => Ok(vm.usage()?))
    }
}

impl Link for AnyVm {
    fn send(&mut self, packet: Packet) {
        either!(&mut self.0, vm => vm.send(packet));
    }

    fn backlog(&self) -> usize {
        either!(&self.0, vm => vm.backlog())
    }

    fn exchange(&mut self, wait: Wait, received: &mut VecDeque<Packet>) -> Result<()> {
        either!(&mut self.0, vm => vm.exchange(wait, received)?);
        Ok(())
    }

    fn waker(&self) -> Waker {
        either!(&self.0, vm => vm.waker())
    }

    fn counters(&mut self) -> Result<Counters> {
        match &mut self.0 {
            Place::Here(vm) => Ok(vm.counters()),
            Place::Worker(vm) => vm.counters(),
        }
    }

    fn idle_time(&self) -> Duration {
        either!(&self.0, vm => vm.idle_time())
    }

    fn memory_extent(&self) -> u64 {
        either!(&self.0, vm => vm.memory_extent())
    }

    fn restore(&self) -> Restore {
        either!(&self.0, vm => vm.restore())
    }

    fn cpu_clock(&self) -> Duration {
        match &self.0 {
            Place::Here(vm) => thread_cpu_time() + vm.further_cpu_time(),
            Place::Worker(vm) => thread_cpu_time() + vm.cpu_time(),
        }
    }
}
