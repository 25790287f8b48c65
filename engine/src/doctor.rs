//! What this host can do, and how to mend the rest.

use std::fmt;
use std::path::Path;

pub use thawbox_snapshotter::probe::{Unavailable, io_uring, userfaultfd};
pub use thawbox_sys::landlock::version as landlock;
use thawbox_vm::Hypervisor;

use crate::Result;
pub use crate::confine::seccomp;

/// How a host's KVM runs guests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KvmKind {
    /// In hardware, with Intel VT-x.
    Intel,
    /// In hardware, with AMD-V.
    Amd,
    /// In software, with shadow paging. Page faults and system calls cost more.
    Pvm,
    /// `/sys/module` does not say.
    Unknown,
}

impl fmt::Display for KvmKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Intel => "hardware virtualisation (Intel VT-x)",
            Self::Amd => "hardware virtualisation (AMD-V)",
            Self::Pvm => "software virtualisation (PVM)",
            Self::Unknown => "virtualisation of an unknown kind",
        })
    }
}

/// Checks that this process can make a VM with all that a sandbox needs.
pub fn kvm() -> Result<KvmKind> {
    Hypervisor::get()?.check()?;
    let kinds =
        [("kvm_pvm", KvmKind::Pvm), ("kvm_intel", KvmKind::Intel), ("kvm_amd", KvmKind::Amd)];
    let loaded = kinds.into_iter().find(|(name, _)| Path::new("/sys/module").join(name).exists());
    Ok(loaded.map_or(KvmKind::Unknown, |(_, kind)| kind))
}
