//! The run loop: enter the guest, take its packets, keep its time.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use abi::control;
use abi::control::NEVER;
use abi::doorbell::Call;
use abi::ring::{Shared, TO_HOST};
use thawbox_sys::kick::Kickable;

use super::Vm;
use crate::arch::{self, Stub};
use crate::cpus::Cpus;
use crate::log::Log;
use crate::prefault::Prefaulter;
use crate::rate::RateLimit;
use crate::vcpu::{self, Exit, RETRY};
use crate::{Error, Packet, Result, boot, channel};

/// How long a busy guest's packets, or a descriptor that has become writable, wait at most.
const POLL: Duration = Duration::from_millis(2);

/// The same for the first packets.
const FIRST_POLL: Duration = Duration::from_millis(10);

/// What, besides the guest, ends an [`exchange`](Vm::exchange).
#[derive(Clone, Copy, Default)]
pub struct Wait<'a> {
    /// A time.
    pub until: Option<Instant>,
    /// Descriptors that the caller is waiting to write to.
    pub writable: &'a [BorrowedFd<'a>],
}

/// Where the guest's first CPU stopped.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    NotStarted,
    /// At its idle call, from which only attention returns.
    Idle,
    /// The same, but other CPUs may have work.
    Parked,
    /// At another call, or on its way back from one. It looks at the attention flag before it runs user code again.
    Doorbell,
    Anywhere,
}

/// What the guest is waiting for.
#[derive(Default)]
pub struct Schedule {
    place: Place,
    pub(super) deadline: Option<Instant>,
    /// When to look for packets next. While there is such a time, the guest does not ring for them.
    poll: Option<Instant>,
    owes_interrupt: bool,
    /// The guest waits in this call, which the next exchange answers by its ration.
    pub(super) disk_request: Option<u64>,
    /// How long the guest has slept, by its own wish or for its rate.
    pub(super) slept: Duration,
    rate: RateLimit,
    pub(super) log: Log,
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
            self.machine.ram.store(control!(cpus), self.max_cpus.into());
            self.machine.ram.store(control!(prefault.is_ready), self.prefaulter.is_some().into());
            self.schedule.place = Place::Doorbell;
            self.put_off_polling();
        }
        self.schedule.disk_request.take().map_or(Ok(()), |request| self.serve_disk(request))?;
        let look_at_output = (!wait.writable.is_empty()).then(|| Instant::now() + POLL);
        let mut has_run = false;
        loop {
            self.serve_further_cpus(received)?;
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
            self.cpus.iter().for_each(if held.is_some() { Cpus::hold } else { Cpus::release });
            if matches!(self.schedule.place, Place::Idle | Place::Parked) || held.is_some() {
                thread.set_alarm(None).map_err(Error::system("set a timer"))?;
                let is_asleep = held.is_some() || !self.cpus.as_ref().is_some_and(Cpus::are_busy);
                let poll = self.schedule.poll.filter(|_| self.schedule.place == Place::Parked);
                let until = earliest([wait.until, self.schedule.deadline, held, poll]);
                let is_writable = thread.sleep(until, wait.writable);
                // Past `until` the thread has waited for a core, and the guest was not asleep.
                let woken = earliest([until, Some(Instant::now())]).unwrap_or(now);
                if is_asleep {
                    self.schedule.slept += woken.saturating_duration_since(now);
                }
                if has_passed(poll, Instant::now()) {
                    self.collect(received)?;
                }
                has_run |= !is_asleep;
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
                self.prefaulter.iter_mut().for_each(Prefaulter::release);
                self.enter(&thread, received)?;
                has_run = true;
            }
        }
    }

    /// Lets a short run that begins now reach its end with no exit on the way.
    pub(super) fn put_off_polling(&mut self) {
        self.schedule.poll = Some(Instant::now() + FIRST_POLL);
        self.machine.ram.store(control!(polling), 1);
    }

    /// Has the further CPUs stay out of the guest until the run loop next lets it run.
    pub(super) fn hold_cpus(&mut self) {
        self.cpus.iter().for_each(Cpus::hold);
        let Some(prefaulter) = &mut self.prefaulter else { return };
        let is_over =
            self.schedule.is_idle() && self.machine.ram.load(control!(prefault.entry)) == 0;
        if is_over || !prefaulter.hold() {
            self.end_prefaulter();
        }
    }

    pub(super) fn end_prefaulter(&mut self) {
        self.prefaulter = None;
        self.machine.ram.store(control!(prefault.is_ready), 0);
    }

    fn serve_further_cpus(&mut self, received: &mut VecDeque<Packet>) -> Result<()> {
        let Some(cpus) = &self.cpus else { return Ok(()) };
        let requests = cpus.requests().or_else(|error| self.machine.ram.check().and(Err(error)));
        if cpus.take_wake() {
            self.ask_attention();
        }
        for request in requests? {
            // There is room for one call that waits, and a sound guest makes no second.
            if self.schedule.disk_request.is_none() {
                let collected = self.collect(received);
                self.serve(request.call, request.argument)?;
                self.cpus.as_ref().inspect(|cpus| cpus.answer(request));
                collected?;
            }
        }
        Ok(())
    }

    pub(super) fn ask_attention(&mut self) {
        self.machine.ram.store(control!(attention), 1);
        match self.schedule.place {
            Place::Idle | Place::Parked => self.schedule.place = Place::Doorbell,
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
        if let Ok(Exit::Doorbell(call, _)) = exit {
            self.schedule.owes_interrupt = false;
            let has_attention = self.machine.ram.load(control!(attention)) != 0;
            self.schedule.place = match call {
                Call::Idle if !has_attention => Place::Idle,
                Call::Park if !has_attention => Place::Parked,
                _ => Place::Doorbell,
            };
        }
        // What the guest wrote before a crash is often the best clue to it.
        let collected = self.collect(received);
        match exit? {
            Exit::Signal => {
                vcpu::check_not_halted(self.machine.vcpu())?;
                thread.collect();
                // An interrupt would let the guest run before the stub has finished.
                let at = || arch::instruction_pointer(self.machine.vcpu());
                let is_in_stub = self.is_rewound && Stub::CODE.contains(&at());
                self.schedule.place = if is_in_stub { Place::Doorbell } else { Place::Anywhere };
            }
            Exit::Doorbell(Call::Idle, argument) => self.serve(Call::Arm, argument)?,
            Exit::Doorbell(call, argument) => self.serve(call, argument)?,
        }
        collected
    }

    /// Takes the guest's packets, and tells it whether more will be looked for.
    fn collect(&mut self, received: &mut VecDeque<Packet>) -> Result<()> {
        let (ram, before) = (&self.machine.ram, received.len());
        let drained = channel::drain(ram, received);
        let now = Instant::now();
        self.schedule.rate.count((received.len() - before) as u32, now);
        if self.schedule.is_idle() || received.is_empty() && has_passed(self.schedule.poll, now) {
            self.schedule.poll = None;
        } else if !received.is_empty() {
            self.schedule.poll = Some(now + POLL);
        }
        ram.store(control!(polling), self.schedule.poll.is_some().into());
        if self.cpus.is_some() && self.schedule.poll.is_none() {
            // Another CPU may have just added a packet, and seen that it need not ring.
            fence(Ordering::SeqCst);
            self.schedule.poll = (!TO_HOST.is_empty(ram)).then_some(now);
        }
        drained
    }
}
