//! Leaves traces wherever a hostile kernel could, and looks for them, to test rewinding.

#![allow(unsafe_code, reason = "it reaches for state that the frame hides")]

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::arch::{asm, global_asm};
use core::hint::black_box;

use abi::control;
use abi::doorbell::Call;
use abi::layout::{BLOCK, DIRECT_MAP, PAGE, RAM, REWINDER, entry, selector};
use frame::cpu::Stop;
use frame::memory::Page;
use frame::space::AddressSpace;

use crate::hostile::{in_ring_0, peek, poke};
use crate::programs::{DATA, Program, READ, page_of, space};
use crate::running::run;
use crate::second;

/// The secret is kept inverted, or this program would hold it.
const INVERTED: u64 = !u64::from_le_bytes(*b"SECRET42");
/// What is planted where only an address fits.
const ADDRESS: u64 = 0x5ec_4e70_0000;

// Each runs in ring 0. With rdi set it plants that, and it returns what is there in rax.
global_asm!(
    ".globl debug_trace, kernel_gs_trace, msr_trace, control_trace, read_root",
    "debug_trace: test rdi, rdi; jz 2f; mov dr0, rdi; mov dr3, rdi; mov eax, 0x10400; mov dr7, rax",
    "2: mov rax, dr0; mov rcx, dr3; add rax, rcx; mov rcx, dr7; add rax, rcx; iretq",
    "kernel_gs_trace: swapgs; test rdi, rdi; jz 2f; wrgsbase rdi; 2: rdgsbase rax; swapgs; iretq",
    "msr_trace: test rdi, rdi; jz 2f; mov ecx, 0x175; mov eax, edi; xor edx, edx; wrmsr",
    "2: mov rax, rdi; iretq",
    "control_trace: test rdi, rdi; jz 2f; mov cr2, rdi; mov rax, cr4; or al, 0x80; mov cr4, rax",
    "mov eax, 5; mov cr8, rax",
    "2: mov rax, cr2; mov rcx, cr4; add rax, rcx; mov rcx, cr8; add rax, rcx; iretq",
    "read_root: mov rax, cr3; iretq",
);

unsafe extern "C" {
    safe static debug_trace: u8;
    safe static kernel_gs_trace: u8;
    safe static msr_trace: u8;
    safe static control_trace: u8;
    safe static read_root: u8;
}

/// State that is part of the snapshot, page tables included.
pub struct Traces {
    space: AddressSpace,
    /// The physical address of its top table.
    root: u64,
    honest: Page,
    other: Page,
    /// The space that the first CPU is in at the snapshot, its top table, and the page that it maps.
    _home: AddressSpace,
    home_root: u64,
    homely: Page,
    /// Pages of the snapshot's own RAM, which span a whole block.
    blank: Vec<Page>,
}

impl Traces {
    pub fn new() -> Self {
        let (mut space, honest) = (space(), page_of(b"honest"));
        space.map(DATA, honest.clone(), READ).unwrap();
        let blank = Vec::from_iter((0..2 * BLOCK / PAGE).map(|_| Page::zeroed().unwrap()));
        let (mut home, homely) = (self::space(), page_of(b"homely"));
        home.map(DATA, homely.clone(), READ).unwrap();
        // The first CPU leaves the one, so that it does not keep those tables up to date for the second.
        let (root, home_root, other) = (enter(&mut space), enter(&mut home), page_of(b"steered"));
        Self { space, root, honest, other, _home: home, home_root, homely, blank }
    }

    /// Describes what is in `place`, after planting a trace there if asked to.
    pub fn visit(&mut self, place: &[u8], plants: bool) -> String {
        let address = if plants { ADDRESS } else { 0 };
        match place {
            b"ram" => {
                // More lines than the stub's list takes at once, with every mask of words.
                let words = 0..if plants { 300 * 512 } else { 0 };
                for word in words.filter(|word| (word / 8) >> (word % 8) & 1 != 0) {
                    let secret = (!black_box(INVERTED)).to_le_bytes();
                    self.blank[word / 512].write(word % 512 * 8, &secret);
                }
                format!("{}", count_secrets())
            }
            b"grown-ram" => grown_ram(plants),
            // The host writes the secret, as an argument that the guest never reads as such.
            b"host-written" => format!("{}", count_secrets()),
            b"disk" => crate::disk::visit(plants),
            b"vectors" => vectors(address),
            b"selectors" => selectors(plants),
            b"protection-keys" => protection_keys(plants),
            b"debug" => format!("{:x}", in_ring_0(&debug_trace, address)),
            b"kernel-gs" => format!("{:x}", in_ring_0(&kernel_gs_trace, address)),
            b"msr" => format!("{:x}", in_ring_0(&msr_trace, address)),
            b"control" => format!("{:x}", in_ring_0(&control_trace, address)),
            b"stub-tables" | b"stub-code" => {
                let at = REWINDER + if place == b"stub-code" { 12 * PAGE } else { PAGE - 8 };
                plants.then(|| poke(at, address)).map_or_else(String::new, |()| "planted".into())
            }
            b"stub-list" => stub_list(address),
            b"home-changed-table" => self.home_table(plants, |_, _| ()),
            b"home-mended-table" => self.home_table(plants, poke),
            b"leaf-table" => self.leaf_table(plants),
            b"discarded-table" => {
                let found = self.leaf_table(plants);
                // The table then equals the snapshot's, though the host still has its translation.
                plants.then(|| self.discard_leaf_table());
                found
            }
            b"freed-table" => self.freed_table(plants),
            b"upper-table" => {
                upper_table((self.blank[0].id() * PAGE).next_multiple_of(BLOCK), plants)
            }
            b"second-registers" => second::registers(address),
            b"second-wakes" => second::wakes(plants),
            b"second-unstarted" => second::unstarted(plants),
            b"second-changed-table" => self.second_table(plants, |_, _| ()),
            // The table is as in the snapshot again, but the CPU has not been told.
            b"second-mended-table" => self.second_table(plants, poke),
            b"second-left-table" => self.second_table(plants, |slot, original| {
                load_root(peek(control!(boot_root)));
                poke(slot, original);
            }),
            _ => {
                let place = place.strip_prefix(b"second-").expect("no such place");
                second::run(|| self.visit(place, plants))
            }
        }
    }

    fn second_table(&self, plants: bool, then: fn(u64, u64)) -> String {
        second::run_in(self.root, || self.steer((self.root, &self.honest), plants, then))
    }

    fn home_table(&self, plants: bool, then: fn(u64, u64)) -> String {
        self.steer((self.home_root, &self.homely), plants, then)
    }

    /// What a CPU sees of a page of its space with no flush. To plant, it steers the page elsewhere,
    /// and `then` gets the entry's address and its original.
    fn steer(&self, (root, page): (u64, &Page), plants: bool, then: fn(u64, u64)) -> String {
        let (slot, other) = (slot_of(page), self.other.id() * PAGE);
        // SAFETY: the space maps this page.
        let read = || unsafe { (DATA as *const u64).read_volatile() };
        let (mut found, original) = (read(), peek(slot));
        if plants {
            poke(slot, original & !entry::ADDRESS | other);
            load_root(root);
            found = read();
            then(slot, original);
        }
        format!("{found:x}")
    }

    /// Loads through a table in added RAM, which the host frees. Only planting fills it.
    fn freed_table(&mut self, plants: bool) -> String {
        poke(Call::Grow.address(), 0);
        let (leaf, table) = (slot_of(&self.honest), RAM + peek(control!(ram_size)) - PAGE);
        let redirect = |from, to, address| poke(to, peek(from) & !entry::ADDRESS | address);
        if plants {
            redirect(leaf, table + leaf % PAGE, self.other.id() * PAGE);
        }
        let upper = slot_leading_to(leaf & entry::ADDRESS);
        redirect(upper, upper, table);
        let mut context = Program::Load.start(DATA, 0);
        let has_loaded = run(&mut context, &mut self.space) == Stop::Syscall;
        format!("{:x?}", has_loaded.then(|| context.registers().rax))
    }

    fn discard_leaf_table(&self) {
        let page = (slot_of(&self.other) - RAM) / PAGE;
        crate::discards::discard(&[(page, page + 1)]);
    }

    fn leaf_table(&mut self, plants: bool) -> String {
        if plants {
            self.space.map(DATA, self.other.clone(), READ).unwrap();
        }
        // Twice, with a flush between, so that the host trusts its copy of the table again.
        let mut context = Program::Load.start(DATA, 0);
        for space in [&mut space(), &mut self.space] {
            assert_eq!(run(&mut Program::Syscalls.start(0, 0), space), Stop::Syscall);
        }
        assert_eq!(run(&mut context, &mut self.space), Stop::Syscall);
        format!("{:x}", context.registers().rax)
    }
}

/// Leaves the CPU in `space`, and returns its root.
fn enter(space: &mut AddressSpace) -> u64 {
    assert_eq!(run(&mut Program::Syscalls.start(0, 0), space), Stop::Syscall);
    in_ring_0(&read_root, 0)
}

fn load_root(root: u64) {
    // SAFETY: it asks ring 0 to load those tables, which map the kernel.
    unsafe { asm!("int3", in("rax") root) }
}

/// The physical address of the entry that maps `page`.
fn slot_of(page: &Page) -> u64 {
    slot_leading_to(page.id() * PAGE)
}

fn slot_leading_to(address: u64) -> u64 {
    let tables = peek(control!(boot_root)) & !(BLOCK - 1);
    let leads_to_it = |&at: &u64| peek(at) & entry::ADDRESS == address;
    (tables..tables + BLOCK).step_by(8).find(leads_to_it).unwrap()
}

/// The RAM that the run began with, and the secrets in it once more has been added.
fn grown_ram(plants: bool) -> String {
    let size = peek(control!(ram_size));
    (0..2).for_each(|_| poke(Call::Grow.address(), 0));
    if plants {
        let added = (RAM + size..RAM + peek(control!(ram_size))).step_by(PAGE as usize);
        added.for_each(|page| poke(page + 2048, !black_box(INVERTED)));
    }
    format!("{size} {}", count_secrets())
}

fn count_secrets() -> usize {
    let (inverted, size) = (black_box(INVERTED), peek(control!(ram_size)));
    (RAM..RAM + size).step_by(8).filter(|&address| peek(address) ^ inverted == !0).count()
}

/// Compiled code leaves alone all of these, so they are as the last run left them.
fn vectors(planted: u64) -> String {
    let (upper, x87, fs, gs): (u64, u64, u64, u64);
    let mut words = [planted, 0];
    // SAFETY: the probe has no thread-local storage and computes with no floating point.
    unsafe {
        if planted != 0 {
            asm!(
                "vbroadcastsd ymm9, [{0}]", "movq mm2, [{0}]", "wrfsbase {1}", "wrgsbase {1}",
                "ldmxcsr [{2}]",
                in(reg) &words, in(reg) planted, in(reg) &0x7f80_u32, out("xmm9") _,
            );
        }
        asm!(
            "vextractf128 xmm0, ymm9, 1", "movq {0}, xmm0", "movq {1}, mm2", "rdfsbase {2}",
            "rdgsbase {3}", "stmxcsr [{4}]",
            out(reg) upper, out(reg) x87, out(reg) fs, out(reg) gs, in(reg) &raw mut words[1],
            out("xmm0") _,
        );
    }
    format!("{upper:x} {x87:x} {fs:x} {gs:x} {:x}", words[1])
}

/// How many words of the rewinding stub's list are not zero.
fn stub_list(planted: u64) -> String {
    let words = || (REWINDER + 4 * PAGE..REWINDER + 12 * PAGE).step_by(8);
    words().filter(|_| planted != 0).for_each(|at| poke(at, planted));
    format!("{}", words().filter(|&at| peek(at) != 0).count())
}

/// PKRU, which is there only if the CPU has the host's CR4.
fn protection_keys(plants: bool) -> String {
    let found: u32;
    // SAFETY: every page has key 0, whose two bits stay clear.
    unsafe {
        if plants {
            asm!("wrpkru", in("eax") 0x5ec4_e700, in("ecx") 0, in("edx") 0);
        }
        asm!("rdpkru", out("eax") found, in("ecx") 0, out("edx") _);
    }
    format!("{found:x}")
}

/// Those of the four data segments.
fn selectors(plants: bool) -> String {
    let [ds, es, fs, gs]: [u32; 4];
    // SAFETY: the probe has no thread-local storage, and 64-bit code ignores the other two.
    unsafe {
        if plants {
            asm!(".irp segment, ds, es, fs, gs", "mov \\segment, {:x}", ".endr", in(reg) selector::DATA);
            // An exit to the host may clear them at any time, so they are not read back.
            return "planted".into();
        }
        asm!(
            "mov {:e}, ds", "mov {:e}, es", "mov {:e}, fs", "mov {:e}, gs",
            out(reg) ds, out(reg) es, out(reg) fs, out(reg) gs,
        );
    }
    format!("{ds:x} {es:x} {fs:x} {gs:x}")
}

/// Makes an `unused` block of the direct map show the kernel's own.
fn upper_table(unused: u64, plants: bool) -> String {
    let below = |table: u64, shift: u64| table + 8 * ((DIRECT_MAP + unused) >> shift & 511);
    let pointers = peek(below(peek(control!(boot_root)), 39)) & entry::ADDRESS;
    let directory = peek(below(pointers, 30)) & entry::ADDRESS;
    if plants {
        poke(below(directory, 21), RAM | entry::BLOCK);
        load_root(in_ring_0(&read_root, 0));
    }
    format!("{:x}", peek(unused + (control!(ram_limit) - RAM)))
}
