//! A spare vCPU, which takes some of a new guest's page faults on another core.
//!
//! Under shadow paging each first touch of a page is an exit, and KVM has no call that maps pages
//! ahead. But its tables serve all of a VM's vCPUs. So this one runs a loop of the guest's, which reads
//! what a run is likely to touch.
//!
//! A hostile guest can have it run anything. So its first call ends it unserved, and so does the
//! [`LIMIT`]. Until then it is held whenever [further CPUs](crate::cpus) are.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Wake;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use abi::control;
use abi::control::MAX_CPUS;
use abi::ring::Shared;
use kvm_ioctls::VcpuFd;
use thawbox_sys::cores::{Core, make_way};
use thawbox_sys::kick::{Kickable, Kicker};

use crate::machine::Machine;
use crate::vcpu::{self, Exit};
use crate::{Error, Hypervisor, Result, State, kvm, trace};

/// For all its turns together. It is enough for some thousands of faults.
const LIMIT: Duration = Duration::from_millis(25);

/// No CPU that the guest starts has it.
const NUMBER: u64 = MAX_CPUS as u64;

/// Dropping it returns once the vCPU has stopped for good.
pub struct Prefaulter {
    /// It closes once the vCPU is loaded, or has failed to be.
    loaded: Receiver<()>,
    /// Each message lets the vCPU run beside that core, and is answered once it has been kicked out.
    turns: Option<Sender<Core>>,
    answers: Receiver<()>,
    phase: Phase,
    kicker: Arc<Kicker>,
    thread: Option<JoinHandle<Result<()>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Unasked,
    Held,
    Released,
}

impl Prefaulter {
    /// One for a guest that has not run yet, if that has a use for it and the host a core to spare.
    /// The guest does as well without, so no failure is reported.
    pub fn new(machine: &Machine, state: &Arc<State>, has_spare_core: bool) -> Option<Self> {
        let plan = [control!(prefault.entry), control!(prefault.list), control!(prefault.root)];
        let [entry, list, root] = plan.map(|address| machine.ram.load(address));
        if entry == 0 || !pays(has_spare_core) {
            return None;
        }
        let [(loading, loaded), (answer, answers)] = [(); 2].map(|()| mpsc::channel());
        let ((turns, given), busy) = (mpsc::channel::<Core>(), Core::current());
        let (create, state, kicker) = (machine.vcpu_maker(), state.clone(), Arc::default());
        let own_kicker = Arc::clone(&kicker);
        let thread = thread::Builder::new().name("prefault".into()).spawn(move || {
            busy.leave();
            let mut vcpu = create(NUMBER)?;
            state.load_prefaulter(&vcpu, NUMBER, root, (entry, list))?;
            drop(loading);
            let mut left = LIMIT;
            for busy in given {
                busy.leave();
                let deadline = Instant::now() + left;
                let is_held = run_until(deadline, &mut vcpu, &own_kicker)?;
                left = deadline.saturating_duration_since(Instant::now());
                if !is_held || left.is_zero() || answer.send(()).is_err() {
                    break;
                }
            }
            Ok(())
        });
        let (turns, thread) = (Some(turns), Some(thread.ok()?));
        make_way();
        Some(Self { loaded, turns, answers, phase: Phase::Unasked, kicker, thread })
    }

    /// Returns once it needs no more of KVM than running a VM does.
    pub fn wait_until_loaded(&self) {
        let _ = self.loaded.recv();
    }

    /// Serves the guest's call to start it, and says whether that was the first.
    pub fn ask(&mut self) -> bool {
        let is_first = self.phase == Phase::Unasked;
        if is_first {
            self.phase = Phase::Held;
        }
        is_first
    }

    /// Lets it run, if the guest has asked for that.
    pub fn release(&mut self) {
        if self.phase == Phase::Held {
            self.phase = Phase::Released;
            self.turns.iter().for_each(|turns| _ = turns.send(Core::current()));
            make_way();
        }
    }

    /// Returns once it is out of the guest, and says whether it can go on later.
    pub fn hold(&mut self) -> bool {
        if self.phase != Phase::Released {
            return true;
        }
        self.phase = Phase::Held;
        self.kicker.wake_by_ref();
        self.answers.recv().is_ok()
    }
}

impl Drop for Prefaulter {
    fn drop(&mut self) {
        self.turns = None;
        self.kicker.wake_by_ref();
        self.thread.take().into_iter().for_each(|thread| _ = thread.join());
    }
}

/// With nested paging, a first touch is cheap.
fn pays(has_spare_core: bool) -> bool {
    #[cfg(feature = "testing")]
    if ALWAYS.get() {
        return true;
    }
    has_spare_core && Hypervisor::get().is_ok_and(|it| !it.features.has_virtualisation())
}

#[cfg(feature = "testing")]
thread_local! {
    static ALWAYS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Gives each guest that this thread restores the CPU if it wants one, on any host.
#[cfg(feature = "testing")]
pub fn always_prefault() {
    ALWAYS.set(true);
}

/// Says whether it was its owner that stopped it.
fn run_until(deadline: Instant, vcpu: &mut VcpuFd, kicker: &Arc<Kicker>) -> Result<bool> {
    let mut thread = Kickable::new(kicker);
    kvm::set_signal_mask(vcpu, thread.guest_mask())
        .map_err(Error::system("set the vCPU's signal mask"))?;
    thread.set_alarm(Some(deadline)).map_err(Error::system("set a timer"))?;
    if thread.take_wake() {
        return Ok(true);
    }
    let exit = trace::phase("prefault", || vcpu::run(vcpu))?;
    Ok(matches!(exit, Exit::Signal) && thread.take_wake())
}
