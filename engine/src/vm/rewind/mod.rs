//! Making a used VM as it was when it was restored.
//!
//! Nothing here takes the guest's word. The pages come from KVM's log of the vCPU's writes and from
//! the host's own record, and the vCPU is overwritten as a whole.

mod stub;

use std::sync::Arc;
use std::time::{Duration, Instant};

use abi::doorbell::Call;
use abi::layout::{MAX_PRISTINE, PRISTINE};
use thawbox_snapshotter::{Flat, Memory};

use self::stub::Stub;
use super::kick::Kickable;
use super::machine::{Chassis, Exit, Machine};
use super::ram::Ram;
use super::{Image, Outbox, Schedule, State, Vm};
use crate::kernel::Kernel;
use crate::{Error, Result};

/// How many pages may stay in the log, beyond twice those that a run changed, before it is cleared.
const LOG_SLACK: usize = 256;

/// Far longer than the stub needs, even on an emulated CPU.
const PATIENCE: Duration = Duration::from_secs(60);

/// How many pages a run may have written without changing them, as a file of zeros does. They need
/// no rewinding, but the VM would keep their memory.
const MAX_UNCHANGED: usize = 2 * stub::MAX_PAGES;

/// A snapshot in the form from which VMs can be started and then rewound.
pub struct Seed {
    kernel: &'static Kernel,
    pub image: Arc<Image>,
    pub flat: Flat,
    pub state: Arc<State>,
    /// A restore that nothing writes to.
    pristine: Arc<Memory>,
}

impl Seed {
    pub fn new(
        kernel: &'static Kernel,
        image: Arc<Image>,
        flat: Flat,
        state: Arc<State>,
    ) -> Result<Self> {
        Ok(Self { pristine: Arc::new(flat.restore()?), kernel, image, flat, state })
    }

    pub fn start(&self, limit: u64) -> Result<Vm> {
        let can_rewind = self.flat.len() as u64 <= MAX_PRISTINE.min(stub::MAX_RAM);
        let rewinder = can_rewind.then(|| Rewinder { pristine: self.pristine.clone(), stub: None });
        let ram = Ram::new(Some(self.flat.restore()?), limit)?;
        let machine =
            Machine::new(Chassis::new(&self.state, can_rewind)?, self.image.clone(), ram)?;
        Ok(Vm { rewinder, ..Vm::new(machine, self.kernel, self.state.clone()) })
    }
}

/// What a VM needs to be rewound.
pub struct Rewinder {
    pristine: Arc<Memory>,
    /// Made, and given its slots, on first use.
    stub: Option<Stub>,
}

impl Vm {
    /// Returns false if a new VM is the better way. After that or an error, this one must go.
    pub(super) fn rewind_fully(&mut self) -> Result<bool> {
        let Self { machine, rewinder, initial, kicker, is_tracked: false, failure: None, .. } =
            self
        else {
            return Ok(false);
        };
        let Some(Rewinder { pristine, stub }) = rewinder else { return Ok(false) };
        if machine.ram_size() > stub::MAX_RAM {
            return Ok(false);
        }
        machine.complete_exit()?;

        let log = machine.dirty_log()?;
        let mut offsets = machine.written_offsets(&log);
        machine.ram.forget_written();
        let logged = offsets.len();
        offsets.retain(|&offset| machine.ram.page_differs(offset, pristine));
        if offsets.len() > stub::MAX_PAGES || logged - offsets.len() > MAX_UNCHANGED {
            return Ok(false);
        }
        // The stub runs even if nothing has changed: the change of page tables flushes the TLB.
        offsets.extend(offsets.is_empty().then_some(0));

        let stub = match stub {
            Some(stub) if stub.is_intact() => stub,
            Some(_) => return Ok(false),
            None => {
                let stub = stub.insert(Stub::new()?);
                stub.install(machine)?;
                machine.add_read_only(PRISTINE, pristine.as_ptr(), pristine.len() as u64)?;
                stub
            }
        };
        let registers = stub.prepare(&offsets, pristine.len() as u64);
        initial.load_stub(machine.vcpu(), Stub::ROOT, &registers)?;
        let thread = Kickable::new(kicker);
        machine.set_signal_mask(thread.guest_mask())?;
        let started = Instant::now();
        loop {
            match machine.run()? {
                Exit::Doorbell(Call::Idle, 0) => break,
                Exit::Signal if started.elapsed() < PATIENCE => thread.collect(),
                _ => return Err(Error::protocol("could not be rewound")),
            }
        }
        machine.complete_exit()?;
        stub.forget(offsets.len());

        // Pages in the log stay writable, so a run like the last one takes no fault on them.
        if logged > 2 * offsets.len() + LOG_SLACK {
            machine.clear_dirty_log(&log)?;
        }
        initial.reload(machine.vcpu())?;
        machine.announce_ram();
        (self.outbox, self.schedule) = (Outbox::default(), Schedule::default());
        self.cpu_time = Default::default();
        Ok(true)
    }
}
