//! Running one vCPU until it stops.

use std::time::Duration;

use abi::doorbell::Call;
use kvm_ioctls::{VcpuExit, VcpuFd};

use crate::{Error, Result, arch};

/// How soon an interrupt is tried again, when the guest was in a stub and could not take it.
pub const RETRY: Duration = Duration::from_micros(100);

/// Why a vCPU stopped.
#[derive(Clone, Copy)]
pub enum Exit {
    Doorbell(Call, u64),
    /// A signal arrived for this thread.
    Signal,
}

pub fn run(vcpu: &mut VcpuFd) -> Result<Exit> {
    let selectors = arch::Selectors::of_thread();
    let exit = vcpu.run();
    selectors.restore();
    let what = match exit {
        Ok(VcpuExit::MmioWrite(address, bytes)) => {
            match (Call::at(address), <[u8; 8]>::try_from(bytes)) {
                (Some(call), Ok(word)) => {
                    return Ok(Exit::Doorbell(call, u64::from_le_bytes(word)));
                }
                _ => format!("wrote to {address:#x}, where it has no RAM"),
            }
        }
        Ok(VcpuExit::Intr) => return Ok(Exit::Signal),
        Ok(VcpuExit::MmioRead(address, _)) => format!("read {address:#x}, where it has no RAM"),
        Ok(VcpuExit::InternalError) => "did something that KVM cannot emulate".into(),
        Ok(other) => arch::describe_exit(&other),
        Err(cause) if cause.errno() == libc::EINTR => return Ok(Exit::Signal),
        Err(cause) if cause.errno() == libc::EAGAIN => return Err(Error::NoTasks),
        Err(cause) => return Err(Error::system("run the guest")(cause)),
    };
    Err(Error::protocol(&format!("{what} (at {:#x})", arch::instruction_pointer(vcpu))))
}

/// Enters the vCPU, and leaves before any instruction.
pub fn leave_at_once(vcpu: &mut VcpuFd) -> Result<()> {
    vcpu.set_kvm_immediate_exit(1);
    let exit = run(vcpu);
    vcpu.set_kvm_immediate_exit(0);
    match exit? {
        Exit::Signal => Ok(()),
        Exit::Doorbell(..) => Err(Error::protocol("rang twice in one instruction")),
    }
}

/// For a vCPU that a signal has stopped.
pub fn check_not_halted(vcpu: &VcpuFd) -> Result<()> {
    if arch::is_halted(vcpu) { Err(Error::protocol("halted")) } else { Ok(()) }
}
