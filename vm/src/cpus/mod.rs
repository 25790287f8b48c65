//! A guest's CPUs beyond the first, each on a thread of its own.
//!
//! They run only during an exchange, and the owner's thread serves their calls as it does the first
//! CPU's. It [holds](Cpus::hold) them whenever it refers to memory that a guest could change under it,
//! and between exchanges. So all that they can race with is the channel, whose words and packets are
//! copied once and then checked.
//!
//! They are no part of a snapshot. A sound guest has them at rest by then, and starts them again.
//! KVM cannot take a vCPU away, so a [rewind] wipes each and leaves it off.

mod rewind;
mod thread;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use abi::control;
use abi::control::Launch;
use abi::doorbell::Call;
use abi::ring::Shared as _;
use thawbox_sys::kick::Kicker;
use thawbox_sys::lock;

use self::rewind::Step;
use crate::machine::Machine;
use crate::{Counters, Error, Result, State};

/// The CPUs that a guest has started. Dropping this ends their threads.
pub struct Cpus {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    table: Mutex<Table>,
    /// Tells the owner that a CPU has left the guest, or has done what it was asked.
    stopped: Condvar,
    owner: Arc<Kicker>,
}

#[derive(Default)]
struct Table {
    cpus: Vec<Cpu>,
    is_held: bool,
    is_ending: bool,
    /// One of them has asked that the first be woken.
    wakes_first: bool,
    failure: Option<Error>,
}

#[derive(Default)]
struct Cpu {
    number: u64,
    phase: Phase,
    /// Its thread is in the guest, or on its way there.
    is_entered: bool,
    /// Where it is to start afresh, and on which page tables.
    launch: Option<(Launch, u64)>,
    /// It has been entered since it was made or last wiped.
    is_used: bool,
    /// What its thread is to do for a rewind, though it is held.
    step: Option<Step>,
    /// Its next `Park` returns at once.
    is_woken: bool,
    owes_interrupt: bool,
    counters: Counters,
    /// Its thread is to bring those up to date, though it is held.
    must_count: bool,
    kicker: Arc<Kicker>,
    /// Tells its thread that it may go on.
    turn: Arc<Condvar>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Off,
    Running,
    Parked,
    /// It waits for the owner to serve this call.
    Calling(Call, u64),
}

/// A call that a CPU waits in, until it is [answered](Cpus::answer).
pub struct Request {
    number: u64,
    pub call: Call,
    pub argument: u64,
}

impl Table {
    fn find(&mut self, number: u64) -> Option<&mut Cpu> {
        self.cpus.iter_mut().find(|cpu| cpu.number == number)
    }

    /// A CPU that has not been started is left alone.
    fn wake(&mut self, number: u64) {
        let Some(cpu) = self.find(number) else { return };
        match cpu.phase {
            Phase::Off => {}
            Phase::Parked => cpu.go_on(),
            Phase::Running | Phase::Calling(..) => {
                (cpu.is_woken, cpu.owes_interrupt) = (true, true);
                cpu.nudge();
            }
        }
    }
}

impl Cpu {
    fn go_on(&mut self) {
        self.phase = Phase::Running;
        self.turn.notify_one();
    }

    fn nudge(&self) {
        if self.is_entered {
            self.kicker.nudge();
        }
    }
}

impl Cpus {
    /// None yet. They get the attention of the owner's thread through `owner`.
    pub fn new(owner: Arc<Kicker>) -> Self {
        let shared = Shared { table: Mutex::default(), stopped: Condvar::new(), owner };
        Self { shared: Arc::new(shared), threads: Vec::new() }
    }

    /// Starts a CPU as the control page says. The caller has checked `number` against the limit.
    pub fn start(&mut self, number: u64, machine: &Machine, state: &Arc<State>) -> Result<()> {
        let mut table = lock(&self.shared.table);
        if table.find(number).is_none() {
            let (vcpu, cpu) = (machine.vcpu_maker()(number)?, Cpu { number, ..Cpu::default() });
            let worker = thread::Worker::new(&self.shared, &cpu, vcpu, state);
            let thread =
                std::thread::Builder::new().name(format!("cpu {number}")).spawn(|| worker.run());
            self.threads.push(thread.map_err(Error::system("start a thread for a CPU"))?);
            // Every CPU in the table has a thread to answer for it.
            table.cpus.push(cpu);
        }
        let cpu = table.find(number).filter(|cpu| cpu.phase == Phase::Off);
        let cpu = cpu.ok_or_else(|| Error::protocol("started a CPU twice"))?;
        cpu.launch = Some((Launch::load(&machine.ram), machine.ram.load(control!(boot_root))));
        cpu.go_on();
        Ok(())
    }

    /// Serves [`Call::WakeCpu`] for one of these.
    pub fn wake(&self, number: u64) {
        self.table().wake(number);
    }

    /// Returns once none is in the guest. None enters it again until the [release](Self::release).
    pub fn hold(&self) {
        let mut table = self.table();
        table.is_held = true;
        table.cpus.iter().for_each(Cpu::nudge);
        let is_any_entered = |table: &mut Table| table.cpus.iter().any(|cpu| cpu.is_entered);
        drop(self.shared.stopped.wait_while(table, is_any_entered));
    }

    pub fn release(&self) {
        let mut table = self.table();
        if std::mem::take(&mut table.is_held) {
            let running = table.cpus.iter().filter(|cpu| cpu.phase == Phase::Running);
            running.for_each(|cpu| cpu.turn.notify_one());
        }
    }

    /// Has each wait to be started again. They must be held.
    pub fn turn_off(&self) {
        for cpu in &mut self.table().cpus {
            (cpu.phase, cpu.is_woken, cpu.owes_interrupt) = (Phase::Off, false, false);
        }
    }

    /// Whether one of them has asked for the first CPU since this last said so.
    pub fn take_wake(&self) -> bool {
        std::mem::take(&mut self.table().wakes_first)
    }

    /// The calls that they wait in, or what has stopped one for good.
    pub fn requests(&self) -> Result<Vec<Request>> {
        let mut table = self.table();
        let request = |cpu: &Cpu| match cpu.phase {
            Phase::Calling(call, argument) => Some(Request { number: cpu.number, call, argument }),
            _ => None,
        };
        table
            .failure
            .take()
            .map_or_else(|| Ok(table.cpus.iter().filter_map(request).collect()), Err)
    }

    /// Lets the caller go on.
    pub fn answer(&self, request: Request) {
        self.table().find(request.number).into_iter().for_each(Cpu::go_on);
    }

    /// Whether any has work.
    pub fn are_busy(&self) -> bool {
        self.table().cpus.iter().any(|cpu| !matches!(cpu.phase, Phase::Off | Phase::Parked))
    }

    /// The CPU time of their threads, up to when each last left the guest.
    pub fn cpu_time(&self) -> Duration {
        self.table().cpus.iter().map(|cpu| cpu.counters.cpu_time).sum()
    }

    /// Has each thread read its own, since only it can. They must be held.
    pub fn counters(&self) -> Vec<Counters> {
        let mut table = self.table();
        for cpu in &mut table.cpus {
            cpu.must_count = true;
            cpu.turn.notify_one();
        }
        let is_any_left = |table: &mut Table| table.cpus.iter().any(|cpu| cpu.must_count);
        let table = self.shared.stopped.wait_while(table, is_any_left);
        table.unwrap_or_else(PoisonError::into_inner).cpus.iter().map(|cpu| cpu.counters).collect()
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.shared.table)
    }
}

impl Drop for Cpus {
    fn drop(&mut self) {
        self.hold();
        let mut table = self.table();
        table.is_ending = true;
        table.cpus.iter().for_each(|cpu| cpu.turn.notify_one());
        drop(table);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
