//! The calls to KVM that `kvm-ioctls` lacks or marks unsafe, and the list of all that are made.
#![allow(unsafe_code, reason = "KVM is given raw mappings, and takes raw requests")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

use kvm_bindings::{
    KVMIO, kvm_clear_dirty_log, kvm_dirty_log, kvm_enable_cap, kvm_signal_mask,
    kvm_userspace_memory_region,
};
use kvm_ioctls::{VcpuFd, VmFd};
use libc::{_IO, _IOW, _IOWR};
use thawbox_sys::{check, ioctl_requests};

ioctl_requests!(RUN_REQUESTS:
    KVM_RUN = _IO(KVMIO, 0x80),
    KVM_SET_SIGNAL_MASK = _IOW::<kvm_signal_mask>(KVMIO, 0x8b),
    KVM_SET_USER_MEMORY_REGION = _IOW::<kvm_userspace_memory_region>(KVMIO, 0x46),
    KVM_GET_STATS_FD = _IO(KVMIO, 0xce),
);

ioctl_requests!(START_REQUESTS:
    KVM_CREATE_VM = _IO(KVMIO, 0x01),
    KVM_CHECK_EXTENSION = _IO(KVMIO, 0x03),
    KVM_GET_VCPU_MMAP_SIZE = _IO(KVMIO, 0x04),
    KVM_CREATE_VCPU = _IO(KVMIO, 0x41),
    KVM_ENABLE_CAP = _IOW::<kvm_enable_cap>(KVMIO, 0xa3),
);

ioctl_requests!(TRACK_REQUESTS:
    KVM_GET_DIRTY_LOG = _IOW::<kvm_dirty_log>(KVMIO, 0x42),
    KVM_CLEAR_DIRTY_LOG = _IOWR::<kvm_clear_dirty_log>(KVMIO, 0xc0),
);

/// Shows the guest `len` bytes of the host's from `start` on, at the physical address `at`.
///
/// The range must outlive the VM. If the guest can write to it, nothing may refer to it while the
/// guest runs.
pub fn set_slot(
    vm: &VmFd,
    slot: u32,
    at: u64,
    (start, len): (*const u8, u64),
    flags: u32,
) -> io::Result<()> {
    let region = kvm_userspace_memory_region {
        slot,
        flags,
        guest_phys_addr: at,
        memory_size: len,
        userspace_addr: start as u64,
    };
    // SAFETY: the one caller is `Machine`, which is dropped before any memory that it is shown.
    Ok(unsafe { vm.set_user_memory_region(region) }?)
}

/// Takes the pages whose `bits` are set out of a slot's log. There is a bit for each of its pages.
pub fn clear_dirty_log(vm: &VmFd, slot: u32, bits: &[u64]) -> io::Result<()> {
    let num_pages = bits.len() as u32 * u64::BITS;
    let mut request = kvm_clear_dirty_log { slot, num_pages, ..Default::default() };
    request.__bindgen_anon_1.dirty_bitmap = bits.as_ptr().cast_mut().cast();
    // SAFETY: the bitmap has that many bits, and KVM only reads it.
    check(unsafe { libc::ioctl(vm.as_raw_fd(), KVM_CLEAR_DIRTY_LOG, &request) }).map(drop)
}

/// Sets the signals that stay blocked while the guest runs.
pub fn set_signal_mask(vcpu: &VcpuFd, mask: u64) -> io::Result<()> {
    let argument = [size_of::<u64>() as u32, mask as u32, (mask >> 32) as u32];
    // SAFETY: the argument is a length and then a mask of that many bytes, and is only read.
    check(unsafe { libc::ioctl(vcpu.as_raw_fd(), KVM_SET_SIGNAL_MASK, &argument) }).map(drop)
}

/// How often the vCPU has left its guest, whether KVM then saw to it or this process did. Linux
/// tells that from 5.14 on.
pub fn count_exits(vcpu: &VcpuFd) -> Option<u64> {
    /// The bytes of `struct kvm_stats_desc` before its name, and the place of its `offset`.
    const DESCRIPTOR: usize = 16;
    const OFFSET: usize = 8;

    // SAFETY: the request takes no argument, and gives a new descriptor that nothing else owns.
    let file = unsafe {
        File::from_raw_fd(check(libc::ioctl(vcpu.as_raw_fd(), KVM_GET_STATS_FD, 0)).ok()?)
    };
    let read = |at: usize, len: usize| {
        let mut bytes = vec![0; len];
        file.read_exact_at(&mut bytes, at as u64).ok().map(|()| bytes)
    };
    let word =
        |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes[at..].first_chunk()?) as usize);
    // Its words are the flags, a name's size, the number of counters, and three offsets.
    let header = read(0, 24)?;
    let (size, count) = (DESCRIPTOR + word(&header, 4)?, word(&header, 8)?);
    let descriptors = read(word(&header, 16)?, size * count)?;
    let exits = descriptors.chunks(size).find(|it| it[DESCRIPTOR..].starts_with(b"exits\0"))?;
    Some(u64::from_ne_bytes(*read(word(&header, 20)? + word(exits, OFFSET)?, 8)?.first_chunk()?))
}
