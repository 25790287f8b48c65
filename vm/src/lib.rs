//! One guest on this process's KVM: its memory, its disk, its channel to the host, and its rewinding.
//!
//! A [`Vm`] is booted from a [`Kernel`], resumed from a snapshot by a [`RestorePlan`], or started
//! from a [`Baseline`] to which it can be rewound. Its owner sends it [`Packet`]s and calls
//! [`Vm::exchange`], which runs the guest until it has something to say. What the packets mean is
//! not known here, and nor are templates.
//!
//! The first vCPU runs on the caller's thread, and any others are held whenever the host looks at more
//! of guest memory than the channel. Nothing found there is trusted. Whatever names a register or an
//! instruction is in `arch`.

mod admission;
mod arch;
mod boot;
mod channel;
mod counters;
mod cpus;
mod dirty;
mod discard;
mod disk;
mod error;
mod hypervisor;
mod image;
pub mod ioctls;
mod kernel;
mod kvm;
pub mod log;
mod machine;
mod mode;
mod prefault;
mod ram;
pub mod rate;
mod rewind;
mod service;
pub mod trace;
mod vcpu;
mod vm;
mod window;

pub use arch::{STATE_VERSION, State};
pub use channel::Packet;
pub use counters::{Counters, thread_cpu_time};
pub use disk::{DiskChanges, DiskPlan, DiskRation, unnamed_file};
pub use error::{Error, Result, printable};
pub use hypervisor::Hypervisor;
pub use image::{Image, MAX_LAYERS, Shape};
pub use kernel::Kernel;
pub use mode::{Restore, RestoreMode, UnknownRestoreMode};
#[cfg(feature = "testing")]
pub use prefault::always_prefault;
pub use service::Service;
pub use vm::{Baseline, Checkpoint, Medium, RestorePlan, Usage, Vm, Wait};
