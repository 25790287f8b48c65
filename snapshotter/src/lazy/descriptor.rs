//! Opens a userfaultfd that also serves faults taken in kernel mode.
//!
//! The `userfaultfd` crate's builder gives up when the device exists but is forbidden, though the
//! system call may be allowed, and it cannot ask for minor faults.
#![allow(unsafe_code, reason = "creates the descriptor with raw system calls")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use userfaultfd::Uffd;

use crate::probe::Unavailable;

const USERFAULTFD_IOC_NEW: libc::Ioctl = 0xAA00;
const UFFDIO_API: libc::Ioctl = libc::_IOWR::<Handshake>(0xAA, 0x3F);
const UFFD_API: u64 = 0xAA;
const FEATURE_MISSING_SHMEM: u64 = 1 << 5;
const FEATURE_MINOR_SHMEM: u64 = 1 << 10;

/// The kernel's `struct uffdio_api`.
#[repr(C)]
struct Handshake {
    api: u64,
    features: u64,
    ioctls: u64,
}

/// A blocking descriptor that reports page faults and no other event.
pub fn open_userfaultfd() -> Result<Uffd, Unavailable> {
    let uffd = by_system_call().or_else(|call| {
        by_device().map_err(|device| Unavailable::userfaultfd_refused(&device, &call))
    })?;
    let features = FEATURE_MISSING_SHMEM | FEATURE_MINOR_SHMEM;
    let mut handshake = Handshake { api: UFFD_API, features, ioctls: 0 };
    // SAFETY: the request reads and writes one `Handshake`.
    if unsafe { libc::ioctl(uffd.as_raw_fd(), UFFDIO_API, &raw mut handshake) } != 0 {
        return Err(Unavailable::userfaultfd_too_old(&io::Error::last_os_error()));
    }
    Ok(uffd)
}

fn by_system_call() -> io::Result<Uffd> {
    // SAFETY: the call takes only flags, and returns a new descriptor or -1.
    unsafe { adopt(libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC) as libc::c_int) }
}

fn by_device() -> io::Result<Uffd> {
    let device = File::options().read(true).write(true).open("/dev/userfaultfd")?;
    let flags = libc::O_CLOEXEC as libc::c_ulong;
    // SAFETY: the request takes only flags, and returns a new descriptor or -1.
    unsafe { adopt(libc::ioctl(device.as_raw_fd(), USERFAULTFD_IOC_NEW, flags)) }
}

/// # Safety
///
/// `fd` is negative, or a userfaultfd that nothing else owns.
unsafe fn adopt(fd: libc::c_int) -> io::Result<Uffd> {
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { Uffd::from_raw_fd(fd) })
}
