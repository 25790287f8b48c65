//! This host's KVM.

use std::hash::Hash;
use std::io;
use std::sync::OnceLock;

use kvm_ioctls::{Cap, Kvm, VmFd};

use crate::arch::{self, Features};
use crate::{Error, Result};

/// An open `/dev/kvm`, shared by the whole process.
pub struct Hypervisor {
    pub(crate) kvm: Kvm,
    pub(crate) features: Features,
}

impl Hypervisor {
    /// Opens it on first use.
    pub fn get() -> Result<&'static Self> {
        static SHARED: OnceLock<Hypervisor> = OnceLock::new();
        if let Some(hypervisor) = SHARED.get() {
            return Ok(hypervisor);
        }
        let kvm = Kvm::new().map_err(|cause| refused("cannot open /dev/kvm", cause.into()))?;
        if kvm.get_api_version() != kvm_bindings::KVM_API_VERSION as i32 {
            let remedy = "in Docker add `--device /dev/kvm`";
            return Err(Error::NoKvm { reason: "/dev/kvm is not KVM's device".into(), remedy });
        }
        let mut needed =
            [Cap::ReadonlyMem, Cap::ImmediateExit].into_iter().chain(arch::CAPABILITIES);
        if let Some(missing) = needed.find(|&cap| !kvm.check_extension(cap)) {
            let reason = format!("it lacks the capability {missing:?}");
            return Err(Error::NoKvm { reason, remedy: "use Linux 5.10 or later" });
        }
        let features = Features::of_host()?;
        Ok(SHARED.get_or_init(|| Self { kvm, features }))
    }

    /// What a snapshot of a guest depends on, of this host's CPU and kernel.
    pub fn fingerprint(&self) -> &impl Hash {
        &self.features
    }

    pub(crate) fn create_vm(&self) -> Result<VmFd> {
        loop {
            match self.kvm.create_vm().map_err(io::Error::from) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map_err(|cause| refused("cannot create a VM", cause)),
            }
        }
    }

    /// Checks that it can make a VM.
    pub fn check(&self) -> Result<()> {
        self.create_vm().map(drop)
    }
}

fn refused(what: &'static str, cause: io::Error) -> Error {
    let remedy = match cause.raw_os_error() {
        Some(libc::EACCES) => {
            "join its group (`sudo usermod -aG kvm $USER`) and log in again, or run \
             `sudo setfacl -m u:$USER:rw /dev/kvm`; in Docker add `--group-add $(stat -c %g /dev/kvm)`"
        }
        Some(libc::EPERM) => "in Docker add `--device /dev/kvm`",
        Some(libc::EBUSY) => "stop the other hypervisor, such as VirtualBox, that holds the CPU",
        Some(libc::EMFILE | libc::ENFILE) => "raise the limit on open files (`ulimit -n`)",
        Some(libc::ENOMEM) => "free some memory",
        _ => {
            "enable virtualisation in the firmware (in a cloud VM, nested virtualisation) and run \
             `sudo modprobe kvm_intel` or `kvm_amd`; in Docker add `--device /dev/kvm`"
        }
    };
    Error::NoKvm { reason: format!("{what}: {cause}"), remedy }
}
