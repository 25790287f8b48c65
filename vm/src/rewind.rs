//! Making a used VM as it was when it was restored.
//!
//! Nothing here takes the guest's word. The pages come from KVM's log of the vCPU's writes and from
//! the host's own record, and the vCPU is overwritten as a whole. RAM that a run adds is taken away
//! again. To keep it, KVM would have to log it and so map it page by page, which costs far more than
//! new zeros do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use abi::doorbell::Call;
use thawbox_snapshotter::Memory;
use thawbox_sys::kick::Kickable;

use crate::arch::Stub;
use crate::dirty::PageSet;
use crate::machine::Machine;
use crate::ram::Ram;
use crate::vcpu::Exit;
use crate::{Error, Result, State};

/// The most pages that a run may have changed. A new VM is quicker than putting back more.
const MAX_CHANGED: usize = 8192;

/// A VM that has grown past this is replaced, so that its RAM is freed in the background.
const MAX_RAM: u64 = 1 << 30;

/// How many pages are compared in vain before those that no run has changed meanwhile leave the log.
/// Each then costs a fault when it is next written, which is as much as twenty comparisons.
const MAX_WASTED: usize = 16384;

/// Far longer than the stub needs, even on an emulated CPU.
const PATIENCE: Duration = Duration::from_secs(60);

/// How many pages a run may have written without changing them, as a file of zeros does. They need
/// no rewinding, but the VM would keep their memory.
const MAX_UNCHANGED: usize = 2 * MAX_CHANGED;

/// What a VM needs to be rewound.
pub struct Rewinder {
    /// A restore that nothing writes to.
    pristine: Arc<Memory>,
    /// Made, and given its slots, on first use.
    stub: Option<Stub>,
    /// The pages of the tables that a run starts on, if the stub can use those.
    shared_tables: Option<PageSet>,
    /// Since the log was last pruned: the pages that had changed, and the count of those that had not.
    lately_changed: PageSet,
    wasted: usize,
}

impl Rewinder {
    /// For a VM whose `ram` has just been restored from the same as `pristine`, unless that is too large.
    pub fn new(ram: &Ram, pristine: &Arc<Memory>, initial: &State) -> Option<Self> {
        (pristine.len() as u64 <= Stub::MAX_RAM).then(|| Self {
            pristine: pristine.clone(),
            stub: None,
            shared_tables: Stub::shared_tables(ram, initial),
            lately_changed: PageSet::default(),
            wasted: 0,
        })
    }

    /// Returns false if a new VM is the better way. After that or an error, this one must go.
    ///
    /// With `may_defer`, the stub may be left to run at the next entry.
    pub fn rewind(
        &mut self,
        machine: &mut Machine,
        initial: &State,
        may_defer: bool,
    ) -> Result<bool> {
        if machine.ram_size() > MAX_RAM {
            return Ok(false);
        }
        machine.prime()?;
        let stopped_at = initial.reset(machine.vcpu_mut())?;
        let stub = match &mut self.stub {
            Some(stub) if stub.is_intact() => stub,
            Some(_) => return Ok(false),
            empty => {
                self.shared_tables.take_if(|_| !machine.expose_triple_faults());
                Stub::install(empty, machine, initial)?
            }
        };
        if Stub::CODE.contains(&stopped_at) {
            // The guest was not entered for long enough to finish the last rewind.
            run_stub(machine)?;
        }

        machine.shrink()?;
        let log = machine.dirty_log()?;
        let pages = machine.written(&log);
        machine.ram.forget_written();
        let (mut changed, mut unchanged) = (0, 0);
        let mut intact_tables = self.shared_tables.as_ref().filter(|_| may_defer);
        for offset in pages.offsets() {
            if !stub.has_room() {
                stub.end_list();
                run_stub(machine)?;
            }
            if machine.ram.put_back(offset, &self.pristine, |line, words| stub.list(line, words)) {
                self.lately_changed.insert(offset);
                intact_tables.take_if(|tables| tables.contains(offset));
                changed += 1;
            } else {
                unchanged += 1;
            }
            if changed > MAX_CHANGED || unchanged > MAX_UNCHANGED {
                return Ok(false);
            }
        }
        stub.end_list();
        if intact_tables.is_some() {
            Stub::load_before(machine.vcpu_mut(), initial)?;
        } else {
            run_stub(machine)?;
            initial.reload(machine.vcpu_mut())?;
        }
        machine.announce_ram();

        // Pages in the log stay writable, so a run like the last ones takes no fault on them.
        self.wasted += unchanged;
        if self.wasted > MAX_WASTED {
            machine.clear_dirty_log(&log.without(&self.lately_changed))?;
            self.lately_changed.clear();
            self.wasted = 0;
        }
        Ok(true)
    }
}

/// Has the vCPU work off the stub's list now.
fn run_stub(machine: &mut Machine) -> Result<()> {
    Stub::load_alone(machine.vcpu_mut())?;
    let (started, mut thread) = (Instant::now(), None);
    loop {
        match machine.run()? {
            Exit::Doorbell(Call::Idle, 0) => return Ok(()),
            Exit::Signal if started.elapsed() < PATIENCE => {
                // The vCPU has the mask of its last run, and may let through what this thread blocks.
                let thread = thread.get_or_insert_with(|| Kickable::new(&Arc::default()));
                machine.set_signal_mask(thread.guest_mask())?;
                thread.collect();
            }
            _ => return Err(Error::protocol("could not be rewound")),
        }
    }
}
