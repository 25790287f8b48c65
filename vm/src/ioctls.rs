//! The `ioctl` requests that this crate makes, for a seccomp filter. Their numbers hold their
//! arguments' sizes, and `kvm-ioctls` keeps them private.

use crate::arch;
use crate::kvm::{KVM_CREATE_VCPU, KVM_ENABLE_CAP, RUN_REQUESTS, START_REQUESTS, TRACK_REQUESTS};

/// To run a VM that has been started.
pub const RUN: [&[u32]; 2] = [RUN_REQUESTS, arch::RUN_REQUESTS];

/// To make a VM and load its state, which a rewind does too.
pub const START: [&[u32]; 2] = [START_REQUESTS, arch::START_REQUESTS];

/// To give a VM further CPUs.
pub const ADD_CPU: [&[u32]; 3] =
    [&[KVM_CREATE_VCPU as u32], &arch::LOAD_REQUESTS, arch::FURTHER_CPU_REQUESTS];

/// To find what a guest has changed, for a rewind or a snapshot.
pub const TRACK: [&[u32]; 3] = [TRACK_REQUESTS, arch::TRACK_REQUESTS, &[KVM_ENABLE_CAP as u32]];
