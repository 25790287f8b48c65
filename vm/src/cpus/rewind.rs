//! The further CPUs' part in a [rewind](crate::rewind).
//!
//! 1. Each that has run finishes its last exit. Only then is KVM's log of written pages, which all
//!    CPUs share, sure to be whole.
//! 2. The memory is put back, and the first CPU runs the stub. What KVM has derived from page tables
//!    is shared too, so those writes mend it for every CPU.
//! 3. Each runs the stub with nothing on its list, and is overwritten as the first is. The change of
//!    page tables drops its translations and its cached roots, and has KVM bring the next root up
//!    to date. A fault that KVM still held for it shows now, and not in another's run.
//!
//! Each CPU's own thread does this, since KVM takes long to move a vCPU to another.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use abi::doorbell::Call;
use kvm_ioctls::VcpuFd;
use thawbox_sys::kick::Kickable;

use super::{Cpu, Cpus, Phase, Table};
use crate::arch::Stub;
use crate::vcpu::{self, Exit};
use crate::{Error, Result, State};

/// Far longer than a few instructions need, even on an emulated CPU.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a CPU's thread does for a rewind.
#[derive(Clone, Copy)]
pub enum Step {
    FinishExit,
    Wipe,
}

impl Cpus {
    /// Stops them for a rewind. It fails if one has, even too late for its run to tell.
    pub fn finish_exits(&self) -> Result<()> {
        self.hold();
        self.have_each_take(Step::FinishExit)
    }

    /// Makes each as if it had never been started. The stub must be intact, and its list empty.
    pub fn wipe(&self) -> Result<()> {
        self.have_each_take(Step::Wipe)?;
        let mut table = self.table();
        table.wakes_first = false;
        for cpu in &mut table.cpus {
            let (number, kicker, turn) = (cpu.number, cpu.kicker.clone(), cpu.turn.clone());
            *cpu = Cpu { number, phase: Phase::Off, kicker, turn, ..Cpu::default() };
        }
        Ok(())
    }

    fn have_each_take(&self, step: Step) -> Result<()> {
        let mut table = self.table();
        table.failure.take().map_or(Ok(()), Err)?;
        for cpu in table.cpus.iter_mut().filter(|cpu| cpu.is_used) {
            cpu.step = Some(step);
            cpu.turn.notify_one();
        }
        let is_any_left = |table: &mut Table| table.cpus.iter().any(|cpu| cpu.step.is_some());
        let table = self.shared.stopped.wait_while(table, is_any_left);
        table.unwrap_or_else(PoisonError::into_inner).failure.take().map_or(Ok(()), Err)
    }
}

impl Step {
    pub(super) fn take(
        self,
        vcpu: &mut VcpuFd,
        initial: &State,
        thread: &mut Kickable,
    ) -> Result<()> {
        match self {
            Self::FinishExit => vcpu::leave_at_once(vcpu),
            Self::Wipe => {
                initial.reset(vcpu)?;
                Stub::load_alone(vcpu)?;
                run_stub(vcpu, thread)?;
                vcpu::leave_at_once(vcpu)?;
                initial.reload(vcpu)
            }
        }
    }
}

fn run_stub(vcpu: &mut VcpuFd, thread: &mut Kickable) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    thread.set_alarm(Some(deadline)).map_err(Error::system("set a timer"))?;
    loop {
        match vcpu::run(vcpu)? {
            Exit::Doorbell(Call::Idle, 0) => break,
            Exit::Signal if Instant::now() < deadline => thread.collect(),
            _ => return Err(Error::protocol("could not be rewound")),
        }
    }
    thread.set_alarm(None).map_err(Error::system("set a timer"))
}
