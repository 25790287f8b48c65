//! What KVM itself costs, with no guest to speak of.

#![allow(unsafe_code, reason = "KVM is given raw mappings")]

mod guest;
mod statistics;

use std::time::{Duration, Instant};

use kvm_bindings::{KVM_CAP_SPLIT_IRQCHIP, kvm_enable_cap, kvm_userspace_memory_region};
use kvm_ioctls::{Kvm, VmFd};
use memmap2::MmapMut;

pub use self::guest::Guest;
pub use self::statistics::faults_so_far;

/// Its vCPU will have a local APIC, as Thawbox's has under PVM: that is the quickest to make and to close.
fn create_vm(kvm: &Kvm) -> VmFd {
    let vm = kvm.create_vm().expect("KVM works");
    let cap = kvm_enable_cap { cap: KVM_CAP_SPLIT_IRQCHIP, ..Default::default() };
    vm.enable_cap(&cap).expect("KVM works");
    vm
}

/// The time that closing a VM takes, if it has 66 MiB in two slots that were never touched, and one
/// vCPU that was entered once.
pub fn close_empty_vm() -> Duration {
    let memory = [64 << 20, 2 << 20].map(|len| MmapMut::map_anon(len).expect("there is room"));
    let vm = create_vm(&Kvm::new().expect("KVM works"));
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

/// The whole life of a VM that takes so many page faults, of the cheapest kind, and does nothing else.
pub fn life(faults: usize) -> Duration {
    Guest::prepare();
    let started = Instant::now();
    Guest::new(faults).time(1);
    started.elapsed()
}
