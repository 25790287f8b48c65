//! Decides when the CPU must forget its translations.
//!
//! A flush is a trip to the privileged mode, which costs as much as several system calls. The kernel never
//! uses a program's virtual addresses, so one flush just before user code runs covers all the
//! changes made since it last ran.
//!
//! Another CPU that runs a program in the changed space is [recalled](crate::cpus) at once, before the
//! entry changes. It too flushes before it goes on.

use core::cell::Cell;

use abi::layout::entry::{ADDRESS, NO_EXECUTE, PRESENT, WRITABLE};

use super::prefault;
use super::table::Table;
use crate::arch::Registers;
use crate::cpu::Stop;
use crate::memory::PAGE_SIZE;
use crate::{cpus, machine};

crate::global! {
    pub static TLB: Tlb = Tlb {
        root: Cell::new(Table::kernel_root().address),
        is_stale: Cell::new(false),
        write_fault: Cell::new(None),
        awaits_retry: Cell::new(false),
    };
}

/// What the CPU that has the kernel may have cached.
#[derive(Clone)]
pub struct Tlb {
    root: Cell<u64>,
    is_stale: Cell<bool>,
    /// The page that user code last stopped at, unable to write, and its registers then.
    write_fault: Cell<Option<(usize, Registers)>>,
    /// That page has been replaced, as copy-on-write does. Its old translation is read-only, so
    /// retrying the write evicts it. If anything else happens first, a flush is needed after all.
    awaits_retry: Cell<bool>,
}

impl Tlb {
    /// Notes that the entry for page `at` is about to change, in the space with this root.
    #[inline]
    pub fn changed(&self, root: Table, at: usize, old: u64, new: u64) {
        // A translation that only allows too little at worst causes a spurious fault.
        let is_revoked = (old ^ new) & (ADDRESS | PRESENT) != 0
            || old & !new & WRITABLE != 0
            || !old & new & NO_EXECUTE != 0;
        if old & PRESENT == 0 || !is_revoked {
            return;
        }
        outdate(root);
        if root.address != self.root.get() {
            return;
        }
        let is_copy = old & WRITABLE == 0 && new & WRITABLE != 0;
        if is_copy && self.write_fault.get().is_some_and(|(page, _)| page == at) {
            self.awaits_retry.set(true);
        } else {
            self.is_stale.set(true);
        }
    }

    /// Notes that tables are about to be taken out of the space with this root.
    pub fn unlinking(&self, root: Table) {
        outdate(root);
        if root.address == self.root.get() {
            self.is_stale.set(true);
        }
    }

    /// Makes the CPU let go of unlinked tables, before their frames hold anything else.
    pub fn release_tables(&self) {
        if self.is_stale.get() {
            self.load(Table::kernel_root().address);
        }
    }

    /// Flushes at once, for a change to the kernel's own addresses.
    #[cfg(not(feature = "hosted"))]
    pub fn flush(&self) {
        cpus::outdate_kernel();
        self.load(self.root.get());
    }

    /// Does now the flush that the next entry would need, if it is to the same space.
    pub fn settle(&self) {
        if self.is_stale.get() {
            self.load(self.root.get());
        }
    }

    /// Readies the CPU to run `registers` in the space with this root.
    #[inline]
    pub fn before_entry(&self, root: Table, registers: &Registers) {
        if self.is_stale.get()
            || root.address != self.root.get()
            || self.awaits_retry.get() && !self.is_at_fault(registers)
        {
            self.load(root.address);
        }
    }

    /// Notes why user code stopped.
    #[inline]
    pub fn after_exit(&self, stop: &Stop, registers: &Registers) {
        if self.awaits_retry.take() && self.is_at_fault(registers) {
            self.is_stale.set(true);
        }
        match *stop {
            Stop::PageFault { address, write: true, .. } => {
                self.write_fault.set(Some((address & !(PAGE_SIZE - 1), *registers)));
            }
            _ => self.write_fault.set(None),
        }
    }

    /// The root of the tables that the CPU uses.
    pub fn root(&self) -> u64 {
        self.root.get()
    }

    /// Has the CPU use no program's tables, which could be freed while it rests.
    pub fn leave_space(&self) {
        if self.root.get() != Table::kernel_root().address {
            self.load(Table::kernel_root().address);
        }
    }

    /// Takes up what a CPU had before it let go of the kernel, and what has been outdated since.
    pub fn resume(&self, earlier: Self, is_stale: bool, is_kernel_stale: bool) {
        self.root.set(earlier.root.get());
        self.is_stale.set(earlier.is_stale.get() || is_stale);
        self.write_fault.set(earlier.write_fault.get());
        self.awaits_retry.set(earlier.awaits_retry.get());
        if is_kernel_stale {
            self.load(self.root.get());
        }
    }

    /// Takes over for a CPU that has just started.
    pub fn start(&self) {
        self.write_fault.set(None);
        self.load(Table::kernel_root().address);
    }

    fn is_at_fault(&self, registers: &Registers) -> bool {
        self.write_fault.get().is_some_and(|(_, at_fault)| at_fault == *registers)
    }

    fn load(&self, root: u64) {
        machine::load_root(root);
        self.root.set(root);
        self.is_stale.set(false);
        self.awaits_retry.set(false);
    }
}

/// Gets every other CPU out of the space with this root.
#[inline]
fn outdate(root: Table) {
    prefault::stop_in(root.address);
    cpus::outdate(root.address);
}
