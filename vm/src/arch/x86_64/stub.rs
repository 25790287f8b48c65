//! The code that tells KVM which words of a used guest's memory the host has put back.
//!
//! Under shadow paging KVM keeps translations that it derived from guest pages, and learns that a
//! page has changed only when the vCPU writes to it. One run's page tables could thus steer the next
//! run. So the host lists the words that it has put back, and the vCPU writes each over itself.
//!
//! The stub relies on nothing that a run can have changed. Its code is read-only to the guest. Its list
//! is written while the guest is stopped, and the stub wipes all of it, or it would tell one run
//! what the last has changed. Its page tables are one of two sets:
//!
//! - Its own. They cannot be read-only, since nested paging counts walking a table as writing to it. So
//!   the host never mends them: it checks that they are unchanged, and gives up the VM if they are not.
//! - The snapshot's, if the run has left every one of [those](Stub::shared_tables) as it was. The stub
//!   can then wait for the next entry and go straight on into the guest, which saves an exit.

use std::ops::Range;
use std::sync::LazyLock;

use abi::layout::{DIRECT_MAP, PAGE, REWINDER, entry};
use kvm_bindings::{KVM_VCPUEVENT_VALID_TRIPLE_FAULT, kvm_regs};
use kvm_ioctls::VcpuFd;
use memmap2::MmapMut;
use zerocopy::IntoBytes;

use super::State;
use super::raw::{CODE_SIZE, thawbox_rewind_stub};
use super::tables::{self, ALWAYS_MAPPED, DIRECT_MAP_SLOT, GIB};
use crate::dirty::PageSet;
use crate::machine::Machine;
use crate::ram::{LINES, Ram};
use crate::{Error, Hypervisor, Result};

// Offsets in the stub's memory, which starts with the root of its page tables.
const POINTERS: u64 = PAGE;
const DIRECTORIES: u64 = 2 * PAGE;
pub(super) const LIST: u64 = DIRECTORIES + ALWAYS_MAPPED.len() as u64 * PAGE;
pub(super) const CODE: u64 = LIST + 8 * PAGE;
/// After the code: the snapshot's values of the registers that it uses.
const REGISTERS: u64 = CODE + CODE_SIZE as u64;

/// Where that memory is in either set of page tables.
pub(super) const START: u64 = DIRECT_MAP + REWINDER;

/// An entry has a line's number, and below that a bit for each of its words. A zero ends the list.
type Entry = u32;
const MAX_ENTRIES: usize = (CODE - LIST) as usize / size_of::<Entry>() - 1;

static TABLES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut memory = vec![0; LIST as usize];
    store(&mut memory, DIRECT_MAP_SLOT, ((REWINDER + POINTERS) | entry::TABLE).as_bytes());
    for (start, directory) in ALWAYS_MAPPED.into_iter().zip((DIRECTORIES..).step_by(PAGE as usize))
    {
        let link = (REWINDER + directory) | entry::TABLE;
        store(&mut memory, POINTERS + 8 * (start / GIB), link.as_bytes());
        store(&mut memory, directory, &tables::directory(start));
    }
    memory
});

#[inline(always)]
fn store(memory: &mut [u8], offset: u64, bytes: &[u8]) {
    memory[offset as usize..][..bytes.len()].copy_from_slice(bytes);
}

/// `registers`, but at the stub's first instruction.
fn at_start(registers: kvm_regs, rsp: u64) -> Result<kvm_regs> {
    let rsi = Hypervisor::get()?.features.exposes_protection_keys().into();
    Ok(kvm_regs { rip: START + CODE, rsp, rsi, rax: 0, rcx: 0, rdx: 0, rflags: 0x202, ..registers })
}

/// The memory behind [`REWINDER`]. The host refers to it only while the guest is stopped.
pub struct Stub {
    memory: MmapMut,
    entries: usize,
}

impl Stub {
    /// The most RAM that it reaches.
    pub const MAX_RAM: u64 = GIB;

    /// The virtual addresses of its instructions.
    pub const CODE: Range<u64> = START + CODE..START + REGISTERS;

    /// Gives the stub its slots. It must outlive the machine.
    pub fn install<'a>(
        place: &'a mut Option<Self>,
        machine: &mut Machine,
        initial: &State,
    ) -> Result<&'a mut Self> {
        let memory = MmapMut::map_anon((CODE + PAGE) as usize);
        let mut memory = memory.map_err(Error::system("reserve memory for rewinding"))?;
        let kvm_regs { rax, rcx, rdx, rsi, rdi, rflags, rsp, rip, .. } = initial.registers();
        store(&mut memory, 0, &TABLES);
        store(&mut memory, CODE, &thawbox_rewind_stub);
        store(&mut memory, REGISTERS, [rip, rax, rcx, rdx, rsi, rdi, rflags, rsp].as_bytes());
        let stub = place.insert(Self { memory, entries: 0 });
        let start = stub.memory.as_mut_ptr();
        machine.add_writable(REWINDER, (start, CODE))?;
        machine.add_read_only(REWINDER + CODE, (start.wrapping_add(CODE as usize), PAGE))?;
        Ok(stub)
    }

    /// The pages of the tables that a guest starts on, if the stub can run on those too.
    pub fn shared_tables(restored: &Ram, initial: &State) -> Option<PageSet> {
        tables::tables_from(restored, initial.page_tables())
    }

    pub fn is_intact(&self) -> bool {
        self.memory.starts_with(&TABLES)
    }

    /// Whether the list can take all the lines of another page.
    pub fn has_room(&self) -> bool {
        self.entries + LINES <= MAX_ENTRIES
    }

    /// Adds these words of the line at `offset` in RAM.
    #[inline(always)]
    pub fn list(&mut self, offset: u64, words: u8) {
        self.set_next((offset / 64) as Entry * 256 + Entry::from(words));
        self.entries += 1;
    }

    /// Ends the list. The stub must work it off before another is begun.
    pub fn end_list(&mut self) {
        self.set_next(0);
        self.entries = 0;
    }

    #[inline(always)]
    fn set_next(&mut self, entry: Entry) {
        store(
            &mut self.memory,
            LIST + (self.entries * size_of::<Entry>()) as u64,
            entry.as_bytes(),
        );
    }

    /// Has a vCPU that has been [reset](State::reset) run it on its own tables, up to an idle call.
    pub fn load_alone(vcpu: &mut VcpuFd) -> Result<()> {
        State::load_bare(vcpu, REWINDER, at_start(kvm_regs::default(), 0)?)
    }

    /// Has such a vCPU run it on the [shared tables](Self::shared_tables), and go on as `initial`. Its
    /// VM must [expose triple faults](super::expose_triple_faults): one that the last run has left
    /// pending would end the next.
    pub fn load_before(vcpu: &mut VcpuFd, initial: &State) -> Result<()> {
        vcpu.sync_regs_mut().events.flags |= KVM_VCPUEVENT_VALID_TRIPLE_FAULT;
        initial.reload_with(vcpu, at_start(initial.registers(), START + REGISTERS + 8)?)
    }
}
