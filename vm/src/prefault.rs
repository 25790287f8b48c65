//! A spare vCPU, which takes some of a new guest's page faults on another core.
//!
//! Under shadow paging each first touch of a page is an exit, and KVM has no call that maps pages
//! ahead. But its tables serve all of a VM's vCPUs. So this one runs a loop of the guest's, which reads
//! what a run is likely to touch.
//!
//! A hostile guest can have it run anything. So it is entered once, for at most [`LIMIT`], and none of
//! its calls is served. As [further CPUs](crate::cpus) are held, it is dropped: at the end of the
//! exchange, and before the host refers to memory that a guest could change.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Wake;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use abi::control;
use abi::control::MAX_CPUS;
use abi::ring::Shared;
use kvm_ioctls::VcpuFd;
use thawbox_sys::kick::{Kickable, Kicker};

use crate::machine::Machine;
use crate::{Error, Hypervisor, Result, State, admission, kvm, trace, vcpu};

/// Enough for some thousands of faults.
const LIMIT: Duration = Duration::from_millis(25);

/// No CPU that the guest starts has it.
const NUMBER: u64 = MAX_CPUS as u64;

/// Dropping it returns once the vCPU has stopped for good.
pub struct Prefaulter {
    /// It closes once the vCPU is loaded, or has failed to be.
    loaded: Receiver<()>,
    /// It is taken to start the vCPU.
    start: Option<Sender<()>>,
    is_asked: bool,
    kicker: Arc<Kicker>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Prefaulter {
    /// One for a guest that has not run yet, if that has a use for it and the host a core to spare.
    /// The guest does as well without, so no failure is reported.
    pub fn new(machine: &Machine, state: &Arc<State>) -> Option<Self> {
        let plan = [control!(prefault.entry), control!(prefault.list), control!(prefault.root)];
        let [entry, list, root] = plan.map(|address| machine.ram.load(address));
        if entry == 0 || !pays() {
            return None;
        }
        let ((loading, loaded), (start, started)) = (mpsc::channel(), mpsc::channel());
        let (create, state, kicker) = (machine.vcpu_maker(), state.clone(), Arc::default());
        let own_kicker = Arc::clone(&kicker);
        let thread = thread::Builder::new().name("prefault".into()).spawn(move || {
            let mut vcpu = create(NUMBER)?;
            state.load_prefaulter(&vcpu, NUMBER, root, (entry, list))?;
            drop::<Sender<()>>(loading);
            started.recv().map_or(Ok(()), |()| run(&mut vcpu, &own_kicker))
        });
        Some(Self {
            loaded,
            start: Some(start),
            is_asked: false,
            kicker,
            thread: Some(thread.ok()?),
        })
    }

    /// Returns once it needs no more of KVM than running a VM does.
    pub fn wait_until_loaded(&self) {
        let _ = self.loaded.recv();
    }

    /// Notes the guest's call.
    pub fn ask(&mut self) {
        self.is_asked = true;
    }

    /// For a guest that is about to be entered. The exchange in which it asked may be over by then.
    pub fn start_if_asked(&mut self) {
        self.start.take_if(|_| self.is_asked).into_iter().for_each(|start| _ = start.send(()));
    }

    /// Whether it must not outlast the guest's present run: it has started, or it never will.
    pub fn is_due(&self, machine: &Machine) -> bool {
        self.start.is_none() || !self.is_asked && machine.ram.load(control!(prefault.entry)) == 0
    }
}

impl Drop for Prefaulter {
    fn drop(&mut self) {
        self.start = None;
        self.kicker.wake_by_ref();
        self.thread.take().into_iter().for_each(|thread| _ = thread.join());
    }
}

/// With nested paging, a first touch is cheap.
fn pays() -> bool {
    #[cfg(feature = "testing")]
    if ALWAYS.get() {
        return true;
    }
    Hypervisor::get().is_ok_and(|it| !it.features.has_virtualisation())
        && admission::has_spare_core()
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

fn run(vcpu: &mut VcpuFd, kicker: &Arc<Kicker>) -> Result<()> {
    let mut thread = Kickable::new(kicker);
    kvm::set_signal_mask(vcpu, thread.guest_mask())
        .map_err(Error::system("set the vCPU's signal mask"))?;
    thread.set_alarm(Some(Instant::now() + LIMIT)).map_err(Error::system("set a timer"))?;
    if thread.take_wake() { Ok(()) } else { trace::phase("prefault", || vcpu::run(vcpu)).map(drop) }
}
