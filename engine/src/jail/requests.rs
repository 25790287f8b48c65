//! The `ioctl` requests that a jail may allow. Their numbers hold their arguments' sizes, and the
//! crates that make the calls keep them private.

use kvm_bindings::{
    KVMIO, kvm_clear_dirty_log, kvm_cpuid2, kvm_debugregs, kvm_dirty_log, kvm_enable_cap,
    kvm_interrupt, kvm_msr_filter, kvm_msrs, kvm_regs, kvm_signal_mask, kvm_sregs,
    kvm_userspace_memory_region, kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use libc::{_IO, _IOR, _IOW, _IOWR};

const UFFDIO: u32 = 0xAA;

/// Defines a list of requests, each under the kernel's name for it.
macro_rules! requests {
    ($list:ident: $($name:ident = $number:expr),+ $(,)?) => {
        pub const $list: &[u32] = &[$({ const $name: u32 = $number as u32; $name }),+];
    };
}

requests!(RUN_VM:
    KVM_RUN = _IO(KVMIO, 0x80),
    KVM_INTERRUPT = _IOW::<kvm_interrupt>(KVMIO, 0x86),
    KVM_SET_SIGNAL_MASK = _IOW::<kvm_signal_mask>(KVMIO, 0x8b),
    KVM_SET_USER_MEMORY_REGION = _IOW::<kvm_userspace_memory_region>(KVMIO, 0x46),
    KVM_GET_REGS = _IOR::<kvm_regs>(KVMIO, 0x81),
    KVM_GET_TSC_KHZ = _IO(KVMIO, 0xa3),
    KVM_GET_STATS_FD = _IO(KVMIO, 0xce),
);

requests!(START_VM:
    KVM_CREATE_VM = _IO(KVMIO, 0x01),
    KVM_CHECK_EXTENSION = _IO(KVMIO, 0x03),
    KVM_GET_VCPU_MMAP_SIZE = _IO(KVMIO, 0x04),
    KVM_GET_SUPPORTED_CPUID = _IOWR::<kvm_cpuid2>(KVMIO, 0x05),
    KVM_CREATE_VCPU = _IO(KVMIO, 0x41),
    KVM_SET_REGS = _IOW::<kvm_regs>(KVMIO, 0x82),
    KVM_SET_SREGS = _IOW::<kvm_sregs>(KVMIO, 0x84),
    KVM_SET_MSRS = _IOW::<kvm_msrs>(KVMIO, 0x89),
    KVM_SET_CPUID2 = _IOW::<kvm_cpuid2>(KVMIO, 0x90),
    KVM_SET_VCPU_EVENTS = _IOW::<kvm_vcpu_events>(KVMIO, 0xa0),
    KVM_SET_DEBUGREGS = _IOW::<kvm_debugregs>(KVMIO, 0xa2),
    KVM_SET_XSAVE = _IOW::<kvm_xsave>(KVMIO, 0xa5),
    KVM_SET_XCRS = _IOW::<kvm_xcrs>(KVMIO, 0xa7),
    KVM_X86_SET_MSR_FILTER = _IOW::<kvm_msr_filter>(KVMIO, 0xc6),
);

requests!(TRACK_VM:
    KVM_GET_DIRTY_LOG = _IOW::<kvm_dirty_log>(KVMIO, 0x42),
    KVM_GET_SREGS = _IOR::<kvm_sregs>(KVMIO, 0x83),
    KVM_ENABLE_CAP = _IOW::<kvm_enable_cap>(KVMIO, 0xa3),
    KVM_GET_XSAVE = _IOR::<kvm_xsave>(KVMIO, 0xa4),
    KVM_CLEAR_DIRTY_LOG = _IOWR::<kvm_clear_dirty_log>(KVMIO, 0xc0),
);

// Each argument is so many 64-bit words.
requests!(SERVE_FAULTS:
    UFFDIO_REGISTER = _IOWR::<[u64; 4]>(UFFDIO, 0x00),
    UFFDIO_UNREGISTER = _IOR::<[u64; 2]>(UFFDIO, 0x01),
    UFFDIO_WAKE = _IOR::<[u64; 2]>(UFFDIO, 0x02),
    UFFDIO_COPY = _IOWR::<[u64; 5]>(UFFDIO, 0x03),
    UFFDIO_ZEROPAGE = _IOWR::<[u64; 4]>(UFFDIO, 0x04),
    UFFDIO_CONTINUE = _IOWR::<[u64; 4]>(UFFDIO, 0x07),
);

// Which of the two forms is used depends on the C library's version.
requests!(SEE_TERMINAL:
    TCGETS = libc::TCGETS,
    TCGETS2 = libc::TCGETS2,
    TIOCGPGRP = libc::TIOCGPGRP,
    TIOCGWINSZ = libc::TIOCGWINSZ,
);

requests!(SET_TERMINAL: TCSETS = libc::TCSETS, TCSETS2 = libc::TCSETS2);
