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
    /// Since the log was last pruned: the pages that had changed, and the count of those that had not.
    lately_changed: PageSet,
    wasted: usize,
}

impl Rewinder {
    /// For a VM that is restored from the same as `pristine`, unless that is too large.
    pub fn new(pristine: &Arc<Memory>) -> Option<Self> {
        (pristine.len() as u64 <= Stub::MAX_RAM).then(|| Self {
            pristine: pristine.clone(),
            stub: None,
            lately_changed: PageSet::default(),
            wasted: 0,
        })
    }

    /// Returns false if a new VM is the better way. After that or an error, this one must go.
    pub fn rewind(
        &mut self,
        machine: &mut Machine,
        initial: &State,
        thread: &Kickable,
    ) -> Result<bool> {
        if machine.ram_size() > MAX_RAM {
            return Ok(false);
        }
        Stub::load(machine, initial)?;
        if !self.put_back_memory(machine, thread)? {
            return Ok(false);
        }
        initial.reload(machine.vcpu_mut())?;
        machine.announce_ram();
        Ok(true)
    }

    fn put_back_memory(&mut self, machine: &mut Machine, thread: &Kickable) -> Result<bool> {
        machine.shrink()?;
        let log = machine.dirty_log()?;
        let offsets = machine.written_offsets(&log);
        machine.ram.forget_written();
        if offsets.len() > MAX_CHANGED + MAX_UNCHANGED {
            return Ok(false);
        }
        let stub = match &mut self.stub {
            Some(stub) if stub.is_intact() => stub,
            Some(_) => return Ok(false),
            empty => Stub::install(empty, machine)?,
        };
        machine.set_signal_mask(thread.guest_mask())?;

        let mut changed = 0;
        for &offset in &offsets {
            if !stub.has_room() {
                run(stub, machine, thread)?;
            }
            if machine.ram.compare(offset, &self.pristine, |change| stub.list(change)) {
                self.lately_changed.insert(offset);
                changed += 1;
            }
            if changed > MAX_CHANGED {
                return Ok(false);
            }
        }
        // The stub runs even if nothing has changed: the change of page tables flushes the TLB.
        // Its call is left for the next entry to finish, which for one aligned write changes nothing.
        run(stub, machine, thread)?;

        // Pages in the log stay writable, so a run like the last ones takes no fault on them.
        self.wasted += offsets.len() - changed;
        if self.wasted > MAX_WASTED {
            machine.clear_dirty_log(&log.without(&self.lately_changed))?;
            self.lately_changed.clear();
            self.wasted = 0;
        }
        Ok(offsets.len() - changed <= MAX_UNCHANGED)
    }
}

/// Has the vCPU work off the stub's list.
fn run(stub: &mut Stub, machine: &mut Machine, thread: &Kickable) -> Result<()> {
    let started = Instant::now();
    loop {
        match machine.run()? {
            Exit::Doorbell(Call::Idle, 0) => break,
            Exit::Signal if started.elapsed() < PATIENCE => thread.collect(),
            _ => return Err(Error::protocol("could not be rewound")),
        }
    }
    stub.forget();
    Ok(())
}
