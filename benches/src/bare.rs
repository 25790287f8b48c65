//! What KVM itself costs, with no guest to speak of.

#![allow(unsafe_code, reason = "KVM is given raw mappings")]

use std::time::{Duration, Instant};

use kvm_bindings::{KVM_MAX_CPUID_ENTRIES, kvm_regs, kvm_segment, kvm_userspace_memory_region};
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd, VmFd};
use memmap2::MmapMut;

/// The time that closing a VM takes, if it has 66 MiB in two slots that were never touched, and one
/// vCPU that was entered once.
pub fn close_empty_vm() -> Duration {
    let memory = [64 << 20, 2 << 20].map(|len| MmapMut::map_anon(len).expect("there is room"));
    let vm = Kvm::new().and_then(|kvm| kvm.create_vm()).expect("KVM works");
    for (slot, mapping) in (0..).zip(&memory) {
        let region = kvm_userspace_memory_region {
            slot,
            flags: 0,
            guest_phys_addr: u64::from(slot) << 30,
            memory_size: mapping.len() as u64,
            userspace_addr: mapping.as_ptr() as u64,
        };
        // SAFETY: the mapping outlives the VM, which runs no instruction.
        unsafe { vm.set_user_memory_region(region) }.expect("KVM works");
    }
    let mut vcpu = vm.create_vcpu(0).expect("KVM works");
    vcpu.set_kvm_immediate_exit(1);
    vcpu.run().expect_err("the entry is interrupted");
    let started = Instant::now();
    drop((vcpu, vm, memory));
    started.elapsed()
}

/// A guest in 64-bit user mode that writes, again and again, to an address without memory.
pub struct Exiter {
    vcpu: VcpuFd,
    _vm: VmFd,
    _memory: MmapMut,
}

impl Exiter {
    /// Starts it.
    pub fn start() -> Self {
        const CODE: usize = 0x4000;
        const NOWHERE: u64 = 0x10_0000;
        // Present, writable and for user mode.
        const OPEN: u64 = 0b111;
        const IS_LARGE: u64 = 1 << 7;
        let mut memory = MmapMut::map_anon(0x1_0000).expect("there is room");
        for (table, entry) in [(0x1000, 0x2000), (0x2000, 0x3000), (0x3000, IS_LARGE)] {
            memory[table..][..8].copy_from_slice(&(entry | OPEN).to_le_bytes());
        }
        // again: mov [rbx], al; jmp again
        memory[CODE..][..4].copy_from_slice(&[0x88, 0x03, 0xeb, 0xfc]);

        let kvm = Kvm::new().expect("KVM works");
        let vm = kvm.create_vm().expect("KVM works");
        let (memory_size, userspace_addr) = (memory.len() as u64, memory.as_ptr() as u64);
        let region =
            kvm_userspace_memory_region { memory_size, userspace_addr, ..Default::default() };
        // SAFETY: the mapping outlives the VM, and the host no longer touches it.
        unsafe { vm.set_user_memory_region(region) }.expect("KVM works");
        let vcpu = vm.create_vcpu(0).expect("KVM works");
        let features = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).expect("KVM works");
        vcpu.set_cpuid2(&features).expect("KVM works");

        let user = kvm_segment { limit: !0, present: 1, dpl: 3, s: 1, g: 1, ..Default::default() };
        let mut state = vcpu.get_sregs().expect("KVM works");
        state.cs = kvm_segment { selector: 0x33, type_: 11, l: 1, ..user };
        state.ss = kvm_segment { selector: 0x2b, type_: 3, db: 1, ..user };
        // Paging with 64-bit entries, in long mode.
        (state.cr0, state.cr3, state.cr4, state.efer) = (0x8001_0033, 0x1000, 0x20, 0x501);
        vcpu.set_sregs(&state).expect("KVM works");
        let registers =
            kvm_regs { rip: CODE as u64, rbx: NOWHERE, rflags: 0x202, ..Default::default() };
        vcpu.set_regs(&registers).expect("KVM works");
        Self { vcpu, _vm: vm, _memory: memory }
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
}
