//! What the host does for each call of the guest's, whichever CPU has made it.

use std::time::{Duration, Instant};

use abi::control;
use abi::control::NEVER;
use abi::doorbell::Call;
use abi::ring::Shared;

use super::Vm;
use crate::cpus::Cpus;
use crate::prefault::Prefaulter;
use crate::{Error, Result, log};

impl Vm {
    pub(super) fn serve(&mut self, call: Call, argument: u64) -> Result<()> {
        if matches!(call, Call::Disk | Call::Discard | Call::Volume | Call::Crash) {
            // These look at the guest's memory more than once.
            self.hold_cpus();
        }
        match call {
            Call::Exchange | Call::Park => {}
            Call::Yield => std::thread::yield_now(),
            Call::Idle => return Err(Error::protocol("went idle on a further CPU")),
            Call::Arm => {
                let wait = (argument != NEVER).then(|| Duration::from_nanos(argument));
                self.schedule.deadline = wait.and_then(|wait| Instant::now().checked_add(wait));
            }
            Call::StartCpu if !(1..self.max_cpus.into()).contains(&argument) => {
                return Err(Error::protocol("started a CPU that it may not have"));
            }
            Call::StartCpu => {
                let cpus = self.cpus.get_or_insert_with(|| Cpus::new(self.kicker.clone()));
                cpus.start(argument, &self.machine, &self.initial)?;
            }
            Call::WakeCpu if argument == 0 => self.ask_attention(),
            Call::WakeCpu => self.cpus.iter().for_each(|cpus| cpus.wake(argument)),
            Call::StartPrefault => {
                if self.prefaulter.as_mut().is_some_and(Prefaulter::ask) {
                    // Each exchange that ends would hold it too.
                    self.put_off_polling();
                }
            }
            Call::StopPrefault => self.end_prefaulter(),
            Call::Grow => self.machine.grow()?,
            Call::Window => self.machine.open_window()?,
            Call::Disk if self.disk.wanted_for(argument).is_some() => {
                self.schedule.disk_request = Some(argument);
            }
            Call::Disk => self.serve_disk(argument)?,
            Call::Discard => self.discards.serve(&self.machine, argument)?,
            Call::Volume => {
                let window = self.machine.window();
                let answer = self.volumes.as_mut().map_or(0, |it| it.answer(window, argument));
                self.machine.ram.store(control!(answer), answer);
            }
            Call::Log => self.schedule.log.print(&self.machine.ram, argument),
            Call::Crash => {
                self.machine.ram.check()?;
                let kernel = (self.initial.kernel == self.kernel.id).then_some(self.kernel);
                return Err(log::crash(&self.machine.ram, argument, kernel));
            }
        }
        Ok(())
    }

    /// The further CPUs must be held.
    pub(super) fn serve_disk(&mut self, request: u64) -> Result<()> {
        let answer = self.disk.serve(request, self.machine.window())?;
        self.machine.ram.store(control!(answer), answer.encode());
        Ok(())
    }
}
