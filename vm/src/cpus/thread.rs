//! The thread of one further CPU.

use std::sync::{Arc, Condvar, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use abi::control::Launch;
use abi::doorbell::Call;
use kvm_ioctls::VcpuFd;
use thawbox_sys::kick::{Kickable, Kicker};
use thawbox_sys::lock;

use super::{Cpu, Phase, Shared, Step, Table};
use crate::vcpu::{self, Exit, RETRY};
use crate::{Counters, Error, Result, State, arch, kvm, thread_cpu_time};

pub struct Worker {
    shared: Arc<Shared>,
    number: u64,
    kicker: Arc<Kicker>,
    turn: Arc<Condvar>,
    vcpu: VcpuFd,
    state: Arc<State>,
    has_run: bool,
    owes_interrupt: bool,
    counted_time: Duration,
}

impl Worker {
    pub(super) fn new(shared: &Arc<Shared>, cpu: &Cpu, vcpu: VcpuFd, state: &Arc<State>) -> Self {
        Self {
            shared: shared.clone(),
            number: cpu.number,
            kicker: cpu.kicker.clone(),
            turn: cpu.turn.clone(),
            vcpu,
            state: state.clone(),
            has_run: false,
            owes_interrupt: false,
            counted_time: Duration::ZERO,
        }
    }

    pub fn run(mut self) {
        let (mut thread, shared) = (Kickable::new(&self.kicker), self.shared.clone());
        let mut table = lock(&shared.table);
        loop {
            if self.must_wait(&mut table) {
                // It is kicked only while it is entered, so no kick that matters is lost.
                let wait = || self.turn.wait_while(table, |table| self.must_wait(table));
                table = thread.unblocked(wait).unwrap_or_else(PoisonError::into_inner);
            }
            if table.is_ending {
                return;
            }
            let cpu = self.own(&mut table);
            if std::mem::take(&mut cpu.must_count) {
                cpu.counters =
                    Counters::read(&self.vcpu, cpu.counters.exits, cpu.counters.cpu_time);
                shared.stopped.notify_one();
                continue;
            }
            if let Some(step) = cpu.step {
                drop(table);
                let taken = self.take(step, &mut thread);
                table = lock(&shared.table);
                self.own(&mut table).step = None;
                table.failure = table.failure.take().or(taken.err());
                shared.stopped.notify_one();
                continue;
            }
            (cpu.is_entered, cpu.is_used) = (true, true);
            self.owes_interrupt |= std::mem::take(&mut cpu.owes_interrupt);
            let launch = cpu.launch.take();
            drop(table);

            let exit = self.enter(&mut thread, launch);
            let cpu_time = self.take_cpu_time();

            table = lock(&shared.table);
            let cpu = self.own(&mut table);
            cpu.is_entered = false;
            cpu.counters.cpu_time += cpu_time;
            cpu.counters.exits += 1;
            self.note(exit, &mut table);
            if table.is_held {
                shared.stopped.notify_one();
            }
        }
    }

    fn must_wait(&self, table: &mut Table) -> bool {
        let Table { is_held, is_ending, .. } = *table;
        let cpu = self.own(table);
        let is_asked = cpu.must_count || cpu.step.is_some();
        !is_ending && !is_asked && (is_held || cpu.phase != Phase::Running)
    }

    /// What this thread has used since it last asked.
    fn take_cpu_time(&mut self) -> Duration {
        let now = thread_cpu_time();
        now.saturating_sub(std::mem::replace(&mut self.counted_time, now))
    }

    fn take(&mut self, step: Step, thread: &mut Kickable) -> Result<()> {
        self.owes_interrupt = false;
        step.take(&mut self.vcpu, &self.state, thread)?;
        // The next run is not to pay for this.
        self.take_cpu_time();
        Ok(())
    }

    fn enter(&mut self, thread: &mut Kickable, launch: Option<(Launch, u64)>) -> Result<Exit> {
        if let Some(launch) = launch {
            if std::mem::replace(&mut self.has_run, true) {
                vcpu::leave_at_once(&mut self.vcpu)?;
            } else {
                self.state.describe_cpu(&self.vcpu, self.number)?;
                kvm::set_signal_mask(&self.vcpu, thread.guest_mask())
                    .map_err(Error::system("set the vCPU's signal mask"))?;
            }
            self.state.launch(&self.vcpu, self.number, launch)?;
        }
        self.owes_interrupt = self.owes_interrupt && !arch::interrupt(&mut self.vcpu)?;
        let retry = self.owes_interrupt.then(|| Instant::now() + RETRY);
        thread.set_alarm(retry).map_err(Error::system("set a timer"))?;
        let exit = vcpu::run(&mut self.vcpu)?;
        match exit {
            Exit::Signal => {
                thread.collect();
                vcpu::check_not_halted(&self.vcpu)?;
            }
            Exit::Doorbell(Call::Yield, _) => std::thread::yield_now(),
            Exit::Doorbell(..) => {}
        }
        Ok(exit)
    }

    /// Sees to the calls that concern only CPUs, and leaves the rest to the owner.
    fn note(&mut self, exit: Result<Exit>, table: &mut MutexGuard<Table>) {
        let (call, argument) = match exit {
            Ok(Exit::Signal) => return,
            Ok(Exit::Doorbell(call, argument)) => (call, argument),
            Err(error) => {
                (self.own(table).phase, table.failure) = (Phase::Off, Some(error));
                return self.shared.owner.nudge();
            }
        };
        // It is in its kernel, which looks at its flag before it runs a program again.
        self.owes_interrupt = false;
        let cpu = self.own(table);
        cpu.owes_interrupt = false;
        match call {
            Call::Yield => {}
            Call::Park if std::mem::take(&mut cpu.is_woken) => {}
            Call::Park => cpu.phase = Phase::Parked,
            Call::WakeCpu if argument != 0 => table.wake(argument),
            Call::WakeCpu => {
                table.wakes_first = true;
                self.shared.owner.nudge();
            }
            _ => {
                cpu.phase = Phase::Calling(call, argument);
                self.shared.owner.nudge();
            }
        }
    }

    fn own<'a>(&self, table: &'a mut Table) -> &'a mut Cpu {
        table.find(self.number).expect("it is listed before its thread gets the lock")
    }
}
