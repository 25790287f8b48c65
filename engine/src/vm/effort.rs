//! What the host has done for a guest, as Linux and KVM count it.

#![allow(unsafe_code, reason = "no crate in use has `getrusage` or KVM's statistics")]

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use kvm_bindings::KVMIO;

const KVM_GET_STATS_FD: libc::Ioctl = libc::_IO(KVMIO, 0xce);

/// The bytes of `struct kvm_stats_desc` before its name, and the place of its `offset`.
const DESCRIPTOR: usize = 16;
const OFFSET: usize = 8;

/// The CPU time that the calling thread has spent in the host's kernel. Its guests' is not in that.
pub fn system_time() -> Duration {
    // SAFETY: zeros are a valid `rusage`, and the call writes to nothing else.
    let time = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_stime
    };
    Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
}

/// How often the vCPU has left its guest, whether KVM then saw to it or this process did. Linux
/// tells that from 5.14 on.
pub fn kvm_exits(vcpu: &impl AsRawFd) -> Option<u64> {
    // SAFETY: the request takes no argument, and gives a new descriptor that nothing else owns.
    let file = unsafe {
        let fd = libc::ioctl(vcpu.as_raw_fd(), KVM_GET_STATS_FD, 0);
        (fd >= 0).then(|| File::from_raw_fd(fd))?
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
