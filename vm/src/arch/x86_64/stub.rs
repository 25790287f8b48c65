//! The code that puts a used guest's memory back, from inside its VM.
//!
//! Under shadow paging KVM keeps translations that it derived from guest pages, and learns that a
//! page has changed only when the vCPU writes to it. If the host copied the pages back, one run's
//! page tables could steer the next run. So the host only lists the words to put back, and the
//! vCPU writes them.
//!
//! The stub relies on nothing in RAM. Its code and its list are read-only to the guest. Its
//! page tables cannot be, since nested paging counts walking a table as writing to it. So the host
//! never mends them: it checks that they are unchanged, and gives up the VM if they are not.

use std::sync::LazyLock;

use abi::layout::{PAGE, RAM, REWINDER, entry};
use kvm_bindings::kvm_regs;
use kvm_ioctls::{SyncReg, VcpuFd};
use memmap2::MmapMut;
use zerocopy::IntoBytes;

use super::State;
use super::raw::thawbox_rewind_stub;
use super::tables::{self, GIB};
use crate::machine::Machine;
use crate::ram::{Change, Line};
use crate::{Error, Result};

/// The first address of each GiB that the stub maps, to itself.
const MAPPED: [u64; 2] = [0, RAM];

// Offsets in the stub's memory, which starts with the root of its page tables.
const POINTERS: u64 = PAGE;
const DIRECTORIES: u64 = 2 * PAGE;
const CODE: u64 = DIRECTORIES + MAPPED.len() as u64 * PAGE;
pub(super) const COUNT: u64 = CODE + PAGE;
const LIST: u64 = COUNT + 8;

/// An entry is a word with an address and a mask, and then what the line there is to hold.
pub(super) const ENTRY_SIZE: usize = 8 + size_of::<Line>();
pub(super) const MASK_SHIFT: u32 = 56;
const MAX_ENTRIES: usize = 4096;

static TABLES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut memory = vec![0; CODE as usize];
    store(&mut memory, 0, (REWINDER + POINTERS) | entry::TABLE);
    for (start, directory) in MAPPED.into_iter().zip((DIRECTORIES..).step_by(PAGE as usize)) {
        store(&mut memory, POINTERS + 8 * (start / GIB), (REWINDER + directory) | entry::TABLE);
        memory[directory as usize..][..PAGE as usize].copy_from_slice(&tables::directory(start));
    }
    memory
});

fn store(memory: &mut [u8], offset: u64, word: u64) {
    memory[offset as usize..][..8].copy_from_slice(&word.to_le_bytes());
}

fn first_registers() -> kvm_regs {
    kvm_regs { rip: REWINDER + CODE, rflags: 0x202, ..Default::default() }
}

/// The memory behind [`REWINDER`]. The host refers to it only while the guest is stopped.
pub struct Stub {
    memory: MmapMut,
    entries: usize,
}

impl Stub {
    /// The most RAM that its page tables reach.
    pub const MAX_RAM: u64 = GIB;

    /// Gives the stub its slots. It must outlive the machine.
    pub fn install<'a>(place: &'a mut Option<Self>, machine: &mut Machine) -> Result<&'a mut Self> {
        let len = (LIST + (MAX_ENTRIES * ENTRY_SIZE) as u64).next_multiple_of(PAGE);
        let memory = MmapMut::map_anon(len as usize);
        let mut memory = memory.map_err(Error::system("reserve memory for rewinding"))?;
        memory[..TABLES.len()].copy_from_slice(&TABLES);
        memory[CODE as usize..][..thawbox_rewind_stub.len()].copy_from_slice(&thawbox_rewind_stub);
        let stub = place.insert(Self { memory, entries: 0 });
        let start = stub.memory.as_mut_ptr();
        machine.add_writable(REWINDER, (start, CODE))?;
        machine.add_read_only(REWINDER + CODE, (start.wrapping_add(CODE as usize), len - CODE))?;
        Ok(stub)
    }

    pub fn is_intact(&self) -> bool {
        self.memory.starts_with(&TABLES)
    }

    /// Readies a used vCPU, which started from `initial`, to run it.
    pub fn load(machine: &mut Machine, initial: &State) -> Result<()> {
        initial.load_stub(machine, REWINDER, first_registers())
    }

    /// The same for a further vCPU.
    pub fn load_further(vcpu: &mut VcpuFd, initial: &State) -> Result<()> {
        vcpu.set_sync_valid_reg(SyncReg::SystemRegister);
        crate::vcpu::leave_at_once(vcpu)?;
        initial.divert(vcpu, REWINDER, first_registers())
    }

    /// Whether the list can take all the lines of another page.
    pub fn has_room(&self) -> bool {
        self.entries + PAGE as usize / size_of::<Line>() <= MAX_ENTRIES
    }

    pub fn list(&mut self, Change { offset, mask, original }: Change) {
        let at = LIST + (self.entries * ENTRY_SIZE) as u64;
        store(&mut self.memory, at, (RAM + offset) | u64::from(mask.get()) << MASK_SHIFT);
        self.memory[at as usize + 8..][..size_of::<Line>()].copy_from_slice(original.as_bytes());
        self.entries += 1;
        store(&mut self.memory, COUNT, self.entries as u64);
    }

    /// Wipes the list, which would tell the next run what the last one changed.
    pub fn forget(&mut self) {
        let end = LIST as usize + std::mem::take(&mut self.entries) * ENTRY_SIZE;
        self.memory[COUNT as usize..end].fill(0);
    }
}
