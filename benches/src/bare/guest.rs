//! A guest of six instructions, in 64-bit user mode.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use kvm_bindings::{
    CpuId, KVM_MAX_CPUID_ENTRIES, kvm_regs, kvm_segment, kvm_sregs, kvm_userspace_memory_region,
};
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd, VmFd};
use memmap2::{Advice, MmapMut};

const PAGE: usize = 4096;
const BLOCK: usize = 512 * PAGE;

// Its memory. The leaf tables come last, and then the pages that they map.
const ROOTS: [usize; 2] = [0, PAGE];
const POINTERS: usize = 2 * PAGE;
const DIRECTORY: usize = 3 * PAGE;
const CODE: usize = 4 * PAGE;
const LEAVES: usize = 5 * PAGE;

// Its addresses. The first block is mapped to itself.
const NOWHERE: usize = BLOCK;
const DATA: usize = 2 * BLOCK;
/// One shadow fault maps up to eight neighbours, so the pages lie that far apart.
const STRIDE: usize = 8 * PAGE;

/// Present, writable, for user mode and accessed.
const TABLE: usize = 0x27;
const DIRTY: usize = TABLE | 1 << 6;
const LARGE: usize = DIRTY | 1 << 7;

const TOUCH: &[&[u8]] = &[
    &[0x88, 0x06],       // again: mov [rsi], al
    &[0x48, 0x01, 0xd6], // add rsi, rdx
    &[0x48, 0xff, 0xc9], // dec rcx
    &[0x75, 0xf6],       // jnz again
];
const RING: &[&[u8]] = &[
    &[0x88, 0x03], // again: mov [rbx], al
    &[0xeb, 0xfc], // jmp again
];

static KVM: LazyLock<(Kvm, CpuId)> = LazyLock::new(|| {
    let kvm = Kvm::new().expect("KVM works");
    let features = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).expect("KVM works");
    (kvm, features)
});

/// It writes once to each of some pages, and then again and again to an address without memory.
pub struct Guest {
    vcpu: VcpuFd,
    _vm: VmFd,
    _memory: MmapMut,
    special: kvm_sregs,
    registers: kvm_regs,
}

impl Guest {
    /// Does what a process needs only once.
    pub(super) fn prepare() {
        LazyLock::force(&KVM);
    }

    /// One that has yet to run. Its `pages` are private, and present in the host's huge pages.
    pub fn new(pages: usize) -> Self {
        let tables = (pages * STRIDE).div_ceil(BLOCK);
        let first_page = LEAVES + tables * PAGE;
        let len = (first_page + pages * PAGE).next_multiple_of(BLOCK);
        let mut mapping = MmapMut::map_anon(len + BLOCK).expect("there is room");
        // A host without huge pages refuses this, for Thawbox too.
        let _ = mapping.advise(Advice::HugePage);
        let aligned = mapping.as_ptr().align_offset(BLOCK);
        let memory = &mut mapping[aligned..][..len];
        memory[first_page..][..pages * PAGE].iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);

        let mut set = |table: usize, index: usize, entry: usize| {
            memory[table + 8 * index..][..8].copy_from_slice(&entry.to_le_bytes());
        };
        ROOTS.into_iter().for_each(|root| set(root, 0, POINTERS | TABLE));
        set(POINTERS, 0, DIRECTORY | TABLE);
        set(DIRECTORY, 0, LARGE);
        set(DIRECTORY, NOWHERE / BLOCK, len | LARGE);
        (0..tables).for_each(|it| set(DIRECTORY, DATA / BLOCK + it, (LEAVES + it * PAGE) | TABLE));
        (0..pages).for_each(|it| set(LEAVES, it * STRIDE / PAGE, (first_page + it * PAGE) | DIRTY));
        let code = if pages == 0 { RING.concat() } else { [TOUCH, RING].concat().concat() };
        memory[CODE..][..code.len()].copy_from_slice(&code);

        let (kvm, features) = &*KVM;
        let vm = super::create_vm(kvm);
        let (memory_size, userspace_addr) = (len as u64, memory.as_ptr() as u64);
        let region =
            kvm_userspace_memory_region { memory_size, userspace_addr, ..Default::default() };
        // SAFETY: the mapping outlives the VM, and the host no longer touches it.
        unsafe { vm.set_user_memory_region(region) }.expect("KVM works");
        let vcpu = vm.create_vcpu(0).expect("KVM works");
        vcpu.set_cpuid2(features).expect("KVM works");

        let user = kvm_segment { limit: !0, present: 1, dpl: 3, s: 1, g: 1, ..Default::default() };
        let mut special = vcpu.get_sregs().expect("KVM works");
        special.cs = kvm_segment { selector: 0x33, type_: 11, l: 1, ..user };
        special.ss = kvm_segment { selector: 0x2b, type_: 3, db: 1, ..user };
        // Paging with 64-bit entries, in long mode.
        (special.cr0, special.cr4, special.efer) = (0x8001_0033, 0x20, 0x501);
        let [rip, rbx, rcx, rdx, rsi] = [CODE, NOWHERE, pages, STRIDE, DATA].map(|it| it as u64);
        let registers = kvm_regs { rip, rbx, rcx, rdx, rsi, rflags: 0x202, ..Default::default() };
        let guest = Self { vcpu, _vm: vm, _memory: mapping, special, registers };
        guest.load(ROOTS[0]);
        guest
    }

    /// The time of so many exits to this process, each with its way back.
    pub fn time(&mut self, exits: usize) -> Duration {
        let started = Instant::now();
        for _ in 0..exits {
            let exit = self.vcpu.run();
            assert!(matches!(exit, Ok(VcpuExit::MmioWrite(..))), "{exit:?}");
        }
        started.elapsed()
    }

    /// The least that KVM takes for a run and its rewind: the guest is given its page tables and
    /// registers, and runs to an exit, which is then finished.
    pub fn run_and_rewind(&mut self) -> Duration {
        let started = Instant::now();
        ROOTS.into_iter().for_each(|root| self.load(root));
        self.time(1);
        self.vcpu.set_kvm_immediate_exit(1);
        self.vcpu.run().expect_err("the entry is interrupted");
        self.vcpu.set_kvm_immediate_exit(0);
        started.elapsed()
    }

    fn load(&self, root: usize) {
        self.vcpu.set_sregs(&kvm_sregs { cr3: root as u64, ..self.special }).expect("KVM works");
        self.vcpu.set_regs(&self.registers).expect("KVM works");
    }
}
