//! The code that puts a used guest's pages back, from inside its VM.
//!
//! Under shadow paging KVM keeps translations that it derived from guest pages, and learns that a
//! page has changed only when the vCPU writes to it. If the host copied the pages back, one run's
//! page tables could steer the next run. So the vCPU does the copying.
//!
//! The stub relies on nothing in RAM. Its code and its list of pages are read-only to the guest. Its
//! page tables cannot be, since nested paging counts walking a table as writing to it. So the host
//! never mends them: it checks that they are unchanged, and gives up the VM if they are not.

#![allow(unsafe_code, reason = "the stub is assembled into the host's read-only data")]

use std::sync::LazyLock;

use abi::doorbell::Call;
use abi::layout::{BLOCK, MAX_PRISTINE, PAGE, PRISTINE, RAM, REWINDER, entry};
use kvm_bindings::kvm_regs;
use memmap2::MmapMut;

use crate::vm::machine::Machine;
use crate::{Error, Result};

const GIB: u64 = 1 << 30;

/// The most RAM that the stub's page tables reach.
pub const MAX_RAM: u64 = GIB;

/// The most pages in one rewind. A new VM is quicker than copying more.
pub const MAX_PAGES: usize = 8192;

/// The first address of each GiB that the stub maps, to itself.
const MAPPED: [u64; 4] = [0, PRISTINE, PRISTINE + MAX_PRISTINE - GIB, RAM];

// Offsets in the stub's memory, which starts with the root of its page tables.
const POINTERS: u64 = PAGE;
const DIRECTORIES: u64 = 2 * PAGE;
const CODE: u64 = DIRECTORIES + MAPPED.len() as u64 * PAGE;
const ZEROS: u64 = CODE + PAGE;
const LIST: u64 = ZEROS + PAGE;
const ENTRY_SIZE: usize = 16;

const CODE_SIZE: usize = 128;

// rbx is the list of targets and sources, and rcx its length, which is not 0. Only words that
// differ are written, because each write to an upper page table is emulated.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl thawbox_rewind_stub",
    ".hidden thawbox_rewind_stub",
    "thawbox_rewind_stub:",
    "2:  mov rdi, [rbx]",
    "    mov rsi, [rbx + 8]",
    "    xor edx, edx",
    "3:  mov rax, [rsi + rdx]",
    "    cmp rax, [rdi + rdx]",
    "    je 4f",
    "    mov [rdi + rdx], rax",
    "4:  add edx, 8",
    "    cmp edx, {page}",
    "    jb 3b",
    "    add rbx, {entry}",
    "    dec rcx",
    "    jnz 2b",
    "    mov eax, {doorbell}",
    "    mov [rax], rcx",
    ".org thawbox_rewind_stub + {size}, 0xcc",
    ".popsection",
    page = const PAGE,
    entry = const ENTRY_SIZE,
    doorbell = const Call::Idle.address(),
    size = const CODE_SIZE,
);

// SAFETY: the assembly above defines these bytes, and nothing writes to them.
unsafe extern "C" {
    safe static thawbox_rewind_stub: [u8; CODE_SIZE];
}

static TABLES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut tables = vec![0; CODE as usize];
    store(&mut tables, 0, (REWINDER + POINTERS) | entry::TABLE);
    for (start, directory) in MAPPED.into_iter().zip((DIRECTORIES..).step_by(PAGE as usize)) {
        store(&mut tables, POINTERS + 8 * (start / GIB), (REWINDER + directory) | entry::TABLE);
        for index in 0..GIB / BLOCK {
            store(&mut tables, directory + 8 * index, (start + index * BLOCK) | entry::BLOCK);
        }
    }
    tables
});

fn store(memory: &mut [u8], offset: u64, word: u64) {
    memory[offset as usize..][..8].copy_from_slice(&word.to_le_bytes());
}

/// The memory behind [`REWINDER`]. The host refers to it only while the guest is stopped.
pub struct Stub(MmapMut);

impl Stub {
    /// The guest-physical address of its page tables.
    pub const ROOT: u64 = REWINDER;

    pub fn new() -> Result<Self> {
        let memory = MmapMut::map_anon(LIST as usize + MAX_PAGES * ENTRY_SIZE);
        let mut memory = memory.map_err(Error::system("reserve memory for rewinding"))?;
        memory[..TABLES.len()].copy_from_slice(&TABLES);
        memory[CODE as usize..][..CODE_SIZE].copy_from_slice(&thawbox_rewind_stub);
        Ok(Self(memory))
    }

    /// Gives the stub its slots. It must outlive the machine.
    pub fn install(&mut self, machine: &mut Machine) -> Result<()> {
        let (start, len) = (self.0.as_mut_ptr(), self.0.len() as u64);
        machine.add_slot(REWINDER, start, CODE, 0)?;
        machine.add_read_only(REWINDER + CODE, start.wrapping_add(CODE as usize), len - CODE)
    }

    pub fn is_intact(&self) -> bool {
        self.0.starts_with(&TABLES)
    }

    /// Lists pages by their offsets in RAM, at least one, and returns the registers to start with.
    pub fn prepare(&mut self, offsets: &[u64], snapshot_len: u64) -> kvm_regs {
        for (&offset, at) in offsets.iter().zip((LIST..).step_by(ENTRY_SIZE)) {
            store(&mut self.0, at, RAM + offset);
            let source = if offset < snapshot_len { PRISTINE + offset } else { REWINDER + ZEROS };
            store(&mut self.0, at + 8, source);
        }
        let (rip, rbx, rcx) = (REWINDER + CODE, REWINDER + LIST, offsets.len() as u64);
        kvm_regs { rip, rbx, rcx, rflags: 0x202, ..Default::default() }
    }

    /// Wipes the list, which would tell the next run what the last one changed.
    pub fn forget(&mut self, pages: usize) {
        self.0[LIST as usize..][..pages * ENTRY_SIZE].fill(0);
    }
}
