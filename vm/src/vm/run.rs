//! The run loop: enter the guest, serve its doorbell, keep its time.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use abi::control;
use abi::control::NEVER;
use abi::doorbell::Call;
use abi::ring::Shared;
use thawbox_sys::kick::Kickable;

use super::Vm;
use crate::log::{self, Log};
use crate::machine::Exit;
use crate::rate::RateLimit;
use crate::{Error, Packet, Result, arch, boot, channel};

/// How long a busy guest's packets, or a descriptor that has become writable, wait at most.
const POLL: Duration = Duration::from_millis(2);

/// The same for the first packets.
const FIRST_POLL: Duration = Duration::from_millis(10);

/// How soon an interrupt is tried again, when the guest was in a stub and could not take it.
const RETRY: Duration = Duration::from_micros(100);

/// What, besides the guest, ends an [`exchange`](Vm::exchange).
#[derive(Clone, Copy, Default)]
pub struct Wait<'a> {
    /// A time.
    pub until: Option<Instant>,
    /// Descriptors that the caller is waiting to write to.
    pub writable: &'a [BorrowedFd<'a>],
}

/// Where the guest stopped.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    NotStarted,
    /// At its idle call, from which only attention returns.
    Idle,
    /// At another call. It looks at the attention flag before it runs user code again.
    Doorbell,
    Anywhere,
}

/// What the guest is waiting for.
#[derive(Default)]
pub struct Schedule {
    place: Place,
    deadline: Option<Instant>,
    /// When to look for packets next. While there is such a time, the guest does not ring for them.
    poll: Option<Instant>,
    owes_interrupt: bool,
    /// The guest waits in this call, which the next exchange answers by its ration.
    pub(super) disk_request: Option<u64>,
    /// How long the guest has slept, by its own wish or for its rate.
    pub(super) slept: Duration,
    rate: RateLimit,
    log: Log,
}

impl Schedule {
    pub fn is_idle(&self) -> bool {
        self.place == Place::Idle
    }

    /// Has the guest's next entry count as a resume, with new entropy.
    pub fn restart(&mut self) {
        *self = Self { log: std::mem::take(&mut self.log), ..Self::default() };
    }
}

fn earliest<const N: usize>(times: [Option<Instant>; N]) -> Option<Instant> {
    times.into_iter().flatten().min()
}

fn has_passed(time: Option<Instant>, now: Instant) -> bool {
    time.is_some_and(|time| time <= now)
}

impl Vm {
    pub(super) fn run(&mut self, wait: Wait, received: &mut VecDeque<Packet>) -> Result<()> {
        let mut thread = Kickable::new(&self.kicker);
        self.machine.prime()?;
        self.machine.set_signal_mask(thread.guest_mask())?;
        if self.schedule.place == Place::NotStarted {
            // Not before now, since the guest's clock starts with its first instruction.
            let rate = self.machine.ticks_per_millisecond()?;
            boot::announce_resume(&self.machine.ram, rate)?;
            self.machine.ram.store(control!(disk_limit), self.disk.limit());
            self.schedule.place = Place::Doorbell;
            // A short run then reaches its end with no exit on the way.
            self.schedule.poll = Some(Instant::now() + FIRST_POLL);
            self.machine.ram.store(control!(polling), 1);
        }
        self.schedule.disk_request.take().map_or(Ok(()), |request| self.serve_disk(request))?;
        let look_at_output = (!wait.writable.is_empty()).then(|| Instant::now() + POLL);
        let mut has_run = false;
        loop {
            let now = Instant::now();
            let had_backlog = has_run && self.outbox.bytes() > 0;
            if self.outbox.post(&self.machine.ram)? {
                self.ask_attention();
            }
            if has_passed(self.schedule.deadline, now) {
                self.schedule.deadline = None;
                self.machine.ram.store(control!(armed), NEVER);
                self.ask_attention();
            }
            self.machine.ram.check()?;
            let has_room = had_backlog && self.outbox.bytes() == 0;
            let has_news = !received.is_empty() || self.schedule.disk_request.is_some();
            if has_news || has_room || has_passed(wait.until, now) || thread.take_wake() {
                return Ok(());
            }

            let held = self.schedule.rate.held_until(now);
            if self.schedule.is_idle() || held.is_some() {
                thread.set_alarm(None).map_err(Error::system("set a timer"))?;
                let until = earliest([wait.until, self.schedule.deadline, held]);
                let is_writable = thread.sleep(until, wait.writable);
                // Past `until` the thread has waited for a core, and the guest was not asleep.
                let woken = earliest([until, Some(Instant::now())]).unwrap_or(now);
                self.schedule.slept += woken.saturating_duration_since(now);
                if is_writable.map_err(Error::system("wait for output"))? {
                    return Ok(());
                }
            } else if has_run && has_passed(look_at_output, now) {
                return Ok(());
            } else {
                let retry = self.deliver_interrupt()?.then(|| now + RETRY);
                let Schedule { deadline, poll, .. } = self.schedule;
                let alarm = earliest([wait.until, look_at_output, deadline, poll, retry]);
                thread.set_alarm(alarm).map_err(Error::system("set a timer"))?;
                self.enter(&thread, received)?;
                has_run = true;
            }
        }
    }

    fn ask_attention(&mut self) {
        self.machine.ram.store(control!(attention), 1);
        match self.schedule.place {
            Place::Idle => self.schedule.place = Place::Doorbell,
            Place::Anywhere => self.schedule.owes_interrupt = true,
            Place::NotStarted | Place::Doorbell => {}
        }
    }

    /// Interrupts the guest if it may not have seen the attention flag. Says if that is still owed.
    fn deliver_interrupt(&mut self) -> Result<bool> {
        self.schedule.owes_interrupt = self.schedule.owes_interrupt
            && self.machine.ram.load(control!(attention)) != 0
            && !self.machine.interrupt()?;
        Ok(self.schedule.owes_interrupt)
    }

    /// Runs the guest until its next exit. Nothing has been `received` yet.
    fn enter(&mut self, thread: &Kickable, received: &mut VecDeque<Packet>) -> Result<()> {
        let exit = self.machine.run();
        // What the guest wrote before a crash is often the best clue to it.
        let drained = channel::drain(&self.machine.ram, received);
        let now = Instant::now();
        self.schedule.rate.count(received.len() as u32, now);
        match exit? {
            Exit::Signal if arch::is_halted(self.machine.vcpu()) => {
                return Err(Error::protocol("halted"));
            }
            Exit::Signal => {
                thread.collect();
                self.schedule.place = Place::Anywhere;
            }
            Exit::Doorbell(call, argument) => self.answer(call, argument, now)?,
        }
        drained?;

        if self.schedule.is_idle() || received.is_empty() && has_passed(self.schedule.poll, now) {
            self.schedule.poll = None;
        } else if !received.is_empty() {
            self.schedule.poll = Some(now + POLL);
        }
        self.machine.ram.store(control!(polling), self.schedule.poll.is_some().into());
        Ok(())
    }

    fn serve_disk(&mut self, request: u64) -> Result<()> {
        let answer = self.disk.serve(request, self.machine.window())?;
        self.machine.ram.store(control!(answer), answer.encode());
        Ok(())
    }

    fn answer(&mut self, call: Call, argument: u64, now: Instant) -> Result<()> {
        self.schedule.place = Place::Doorbell;
        self.schedule.owes_interrupt = false;
        match call {
            Call::Exchange => {}
            Call::Arm | Call::Idle => {
                let wait = (argument != NEVER).then(|| Duration::from_nanos(argument));
                self.schedule.deadline = wait.and_then(|wait| now.checked_add(wait));
                if call == Call::Idle && self.machine.ram.load(control!(attention)) == 0 {
                    self.schedule.place = Place::Idle;
                }
            }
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
}
