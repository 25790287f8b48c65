//! What KVM is asked, and answers, only on x86-64.

use abi::layout::{ATTENTION_VECTOR, IDT};
use abi::ring::Shared;
use kvm_bindings::{
    KVM_CAP_DISABLE_QUIRKS2, KVM_CAP_SPLIT_IRQCHIP, KVM_CAP_X86_DISABLE_EXITS,
    KVM_CAP_X86_TRIPLE_FAULT_EVENT, KVM_MP_STATE_HALTED, KVM_X86_DISABLE_EXITS_HLT,
    KVM_X86_QUIRK_SLOT_ZAP_ALL, KVMIO, kvm_cpuid2, kvm_debugregs, kvm_enable_cap, kvm_interrupt,
    kvm_mp_state, kvm_msr_filter, kvm_msrs, kvm_regs, kvm_sregs, kvm_vcpu_events, kvm_xcrs,
    kvm_xsave,
};
use kvm_ioctls::{
    Cap, MsrFilterDefaultAction, MsrFilterRange, MsrFilterRangeFlags, VcpuExit, VcpuFd, VmFd,
};
use libc::{_IO, _IOR, _IOW, _IOWR};
use thawbox_sys::ioctl_requests;

use super::{Features, raw};
use crate::ram::Ram;
use crate::{Error, Result};

pub const CAPABILITIES: [Cap; 3] = [Cap::SyncRegs, Cap::Xcrs, Cap::X86MsrFilter];

ioctl_requests!(RUN_REQUESTS:
    KVM_INTERRUPT = _IOW::<kvm_interrupt>(KVMIO, 0x86),
    KVM_GET_REGS = _IOR::<kvm_regs>(KVMIO, 0x81),
    KVM_GET_MP_STATE = _IOR::<kvm_mp_state>(KVMIO, 0x98),
    KVM_GET_TSC_KHZ = _IO(KVMIO, 0xa3),
);

ioctl_requests!(START_REQUESTS:
    KVM_GET_SUPPORTED_CPUID = _IOWR::<kvm_cpuid2>(KVMIO, 0x05),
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

ioctl_requests!(FURTHER_CPU_REQUESTS: KVM_SET_MP_STATE = _IOW::<kvm_mp_state>(KVMIO, 0x99));

/// What loads a further vCPU.
pub const LOAD_REQUESTS: [u32; 6] = [
    KVM_SET_CPUID2 as u32,
    KVM_SET_MSRS as u32,
    KVM_SET_REGS as u32,
    KVM_SET_SREGS as u32,
    KVM_SET_XCRS as u32,
    KVM_SET_XSAVE as u32,
];

ioctl_requests!(TRACK_REQUESTS:
    KVM_GET_SREGS = _IOR::<kvm_sregs>(KVMIO, 0x83),
    KVM_GET_XSAVE = _IOR::<kvm_xsave>(KVMIO, 0xa4),
);

/// Denies every model-specific register. The host sets all that the guest needs, and each further
/// one would be state to reset.
pub fn restrict_vm(vm: &VmFd) -> Result<()> {
    // KVM refuses a filter without a range, so this one allows nothing in its own words.
    let flags = MsrFilterRangeFlags::READ | MsrFilterRangeFlags::WRITE;
    let range = MsrFilterRange { flags, base: 0, msr_count: 1, bitmap: &[0; 8] };
    vm.set_msr_filter(MsrFilterDefaultAction::DENY, &[range])
        .map_err(Error::system("hide the model-specific registers"))
}

/// Makes a VM that will not be rewound quicker to create and to close, under PVM.
///
/// For the first vCPU without a local APIC, and again after the last, Linux patches its own code. In
/// a host that is itself a VM, that takes longer than making ours. So this gives the vCPU an APIC. It
/// stays disabled, and the guest cannot enable it.
///
/// KVM would then wait for missing pages on other threads, which copy each as if it were written. It
/// does not if the guest may halt the CPU itself. On hardware that would be unsafe, but PVM never lets it.
pub fn make_disposable(vm: &VmFd, host: &Features) -> Result<()> {
    let enable = |cap, argument: u32| {
        vm.enable_cap(&kvm_enable_cap {
            cap,
            args: [argument.into(), 0, 0, 0],
            ..Default::default()
        })
    };
    if host.has_virtualisation()
        || enable(KVM_CAP_X86_DISABLE_EXITS, KVM_X86_DISABLE_EXITS_HLT).is_err()
    {
        return Ok(());
    }
    enable(KVM_CAP_SPLIT_IRQCHIP, 0).map_err(Error::system("give the vCPU an APIC"))
}

/// Has KVM drop only what it has derived from a slot when that is taken away, and not all that it
/// has. Before Linux 6.12 it cannot, and the next run is slower for that.
pub fn spare_other_slots(vm: &VmFd) {
    let args = [KVM_X86_QUIRK_SLOT_ZAP_ALL.into(), 0, 0, 0];
    let cap = kvm_enable_cap { cap: KVM_CAP_DISABLE_QUIRKS2, args, ..Default::default() };
    let _ = vm.enable_cap(&cap);
}

/// Lets the host cancel a triple fault that KVM has yet to report. Before Linux 6.0 it cannot.
pub fn expose_triple_faults(vm: &VmFd) -> bool {
    let (cap, args) = (KVM_CAP_X86_TRIPLE_FAULT_EVENT, [1, 0, 0, 0]);
    vm.enable_cap(&kvm_enable_cap { cap, args, ..Default::default() }).is_ok()
}

/// The halt of a [disposable](make_disposable) VM's vCPU is no exit, and shows only in this way.
pub fn is_halted(vcpu: &VcpuFd) -> bool {
    vcpu.get_mp_state().is_ok_and(|it| it.mp_state == KVM_MP_STATE_HALTED)
}

pub fn ticks_per_millisecond(vcpu: &VcpuFd) -> Result<u32> {
    vcpu.get_tsc_khz().ok().filter(|&rate| rate > 0).ok_or_else(|| Error::NoKvm {
        reason: "the CPU's time-stamp counter is not stable".into(),
        remedy: "boot the host with `tsc=reliable`, or use another host",
    })
}

/// Whether a guest that is booting has come far enough to take the interrupt. This half of its gate
/// is the last thing that it writes for that.
pub fn has_interrupt_handler(ram: &Ram) -> bool {
    ram.load(IDT + 16 * u64::from(ATTENTION_VECTOR) + 8) != 0
}

/// Interrupts the guest as it next runs. Returns false if it cannot take an interrupt now.
///
/// No interrupt controller is used: a whole one takes milliseconds to make, and one vector is enough.
pub fn interrupt(vcpu: &mut VcpuFd) -> Result<bool> {
    if vcpu.get_kvm_run().ready_for_interrupt_injection == 0 {
        return Ok(false);
    }
    raw::inject_interrupt(vcpu, ATTENTION_VECTOR).map_err(Error::system("interrupt the guest"))?;
    Ok(true)
}

pub fn instruction_pointer(vcpu: &VcpuFd) -> u64 {
    vcpu.get_regs().map_or(0, |registers| registers.rip)
}

/// What a guest did to stop in a way that no sound one does.
pub fn describe_exit(exit: &VcpuExit) -> String {
    match exit {
        VcpuExit::Shutdown => "triple-faulted".into(),
        VcpuExit::Hlt => "halted".into(),
        VcpuExit::IoIn(port, _) | VcpuExit::IoOut(port, _) => format!("used port {port:#x}"),
        other => format!("stopped with {other:?}"),
    }
}
