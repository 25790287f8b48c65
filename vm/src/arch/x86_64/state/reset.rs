//! Overwriting a vCPU that has run, whatever its guest has done to it.

use abi::layout::PAGE;
use kvm_bindings::{
    KVM_VCPUEVENT_VALID_NMI_PENDING, KVM_VCPUEVENT_VALID_SHADOW, kvm_debugregs, kvm_regs,
    kvm_sregs, kvm_vcpu_events,
};
use kvm_ioctls::{SyncReg, VcpuFd};

use super::{SYSCALL_ENTRY, State, special_registers, without_handlers};
use crate::{Error, Result, vcpu};

impl State {
    /// Finishes a used vCPU's exit, and returns where it has stopped. It loses its pending events and
    /// its debug, vector and model-specific registers. The rest must be loaded before its next entry.
    pub(crate) fn reset(&self, vcpu: &mut VcpuFd) -> Result<u64> {
        // On the way it moves to tables that it will never use, so the next ones are sure to be a change.
        // Whatever its last instruction still does there, the rest of the rewind undoes.
        vcpu.sync_regs_mut().sregs = without_handlers(self.page_tables ^ PAGE);
        vcpu.set_sync_dirty_reg(SyncReg::SystemRegister);
        vcpu.set_sync_valid_reg(SyncReg::Register);
        vcpu::leave_at_once(vcpu)?;
        vcpu.clear_sync_valid_reg(SyncReg::Register);

        let debug = kvm_debugregs { dr6: 0xffff_0ff0, dr7: 0x400, ..Default::default() };
        vcpu.set_debug_regs(&debug).map_err(Error::system("reset the vCPU"))?;
        self.load_extended(vcpu, SYSCALL_ENTRY)?;
        let flags = KVM_VCPUEVENT_VALID_NMI_PENDING | KVM_VCPUEVENT_VALID_SHADOW;
        vcpu.sync_regs_mut().events = kvm_vcpu_events { flags, ..Default::default() };
        vcpu.set_sync_dirty_reg(SyncReg::VcpuEvents);
        Ok(vcpu.sync_regs_mut().regs.rip)
    }

    /// Loads that rest. No exit but the stub's may be pending: finishing one aligned write changes nothing.
    pub(crate) fn reload(&self, vcpu: &mut VcpuFd) -> Result<()> {
        self.reload_with(vcpu, self.registers())
    }

    pub(in crate::arch) fn reload_with(
        &self,
        vcpu: &mut VcpuFd,
        registers: kvm_regs,
    ) -> Result<()> {
        load_at_next_entry(vcpu, special_registers(self.page_tables, self.segment_bases), registers)
    }

    /// The same for code of the host's, which takes no exception.
    pub(in crate::arch) fn load_bare(
        vcpu: &mut VcpuFd,
        page_tables: u64,
        registers: kvm_regs,
    ) -> Result<()> {
        load_at_next_entry(vcpu, without_handlers(page_tables), registers)
    }
}

/// Has a vCPU that has been reset go on with these, and with none of its translations. Unlike a call
/// for each kind of register, this costs no switch to the vCPU and back.
fn load_at_next_entry(vcpu: &mut VcpuFd, special: kvm_sregs, registers: kvm_regs) -> Result<()> {
    // KVM flushes the TLB, and brings its shadow tables up to date, only for a change of page tables.
    if vcpu.sync_regs_mut().sregs.cr3 == special.cr3 {
        let other = kvm_sregs { cr3: special.cr3 ^ PAGE, ..special };
        vcpu.set_sregs(&other).map_err(Error::system("reset the vCPU"))?;
    }
    // Without an interrupt controller, KVM takes this one from here and not from `special`.
    vcpu.get_kvm_run().cr8 = 0;
    let shared = vcpu.sync_regs_mut();
    (shared.sregs, shared.regs) = (special, registers);
    vcpu.set_sync_dirty_reg(SyncReg::SystemRegister);
    vcpu.set_sync_dirty_reg(SyncReg::Register);
    Ok(())
}
