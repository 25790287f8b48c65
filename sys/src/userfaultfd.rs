//! A userfaultfd that also serves faults taken in kernel mode, as KVM's are.
//!
//! The `userfaultfd` crate's builder gives up when the device exists but is forbidden, though the
//! system call may be allowed, and it cannot ask for minor faults.
#![allow(unsafe_code, reason = "makes descriptors with raw calls, and has the kernel fill pages")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::ptr::without_provenance_mut;

pub use userfaultfd::{Event, ReadWrite, RegisterMode, Uffd};

use crate::check;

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

/// A new descriptor from the system call. It blocks.
pub fn by_system_call() -> io::Result<Uffd> {
    // SAFETY: the call takes only flags, and returns a new descriptor or -1.
    unsafe {
        Ok(Uffd::from_raw_fd(check(libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC))? as _))
    }
}

/// The same from `/dev/userfaultfd`.
pub fn by_device() -> io::Result<Uffd> {
    let device = File::options().read(true).write(true).open("/dev/userfaultfd")?;
    let (device, flags) = (device.as_raw_fd(), libc::O_CLOEXEC as libc::c_ulong);
    // SAFETY: the request takes only flags, and returns a new descriptor or -1.
    unsafe { Ok(Uffd::from_raw_fd(check(libc::ioctl(device, USERFAULTFD_IOC_NEW, flags))?)) }
}

/// Has a new descriptor report missing and minor faults on shared memory, and no other event.
pub fn enable(uffd: &Uffd) -> io::Result<()> {
    let features = FEATURE_MISSING_SHMEM | FEATURE_MINOR_SHMEM;
    let mut handshake = Handshake { api: UFFD_API, features, ioctls: 0 };
    // SAFETY: the request reads and writes one `Handshake`.
    check(unsafe { libc::ioctl(uffd.as_raw_fd(), UFFDIO_API, &raw mut handshake) }).map(drop)
}

/// Takes a descriptor that another process has sent, if it is a userfaultfd. Without `/proc`, any
/// has to be taken on trust.
pub fn adopt(descriptor: OwnedFd) -> Option<Uffd> {
    let kind = std::fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd())).ok();
    let is_one = kind.is_none_or(|kind| kind.as_os_str() == "anon_inode:[userfaultfd]");
    // SAFETY: the descriptor is open, and gives up its only owner.
    is_one.then(|| unsafe { Uffd::from_raw_fd(descriptor.into_raw_fd()) })
}

/// What absent pages are to hold.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// A private copy of these bytes, which can be written without another fault.
    Bytes(&'a [u8]),
    /// The kernel's page of zeros. Not for huge pages.
    Zeros,
    /// The pages of the file that is mapped there.
    File,
}

/// Fills the pages at `addresses` that are absent, in this process or another, and wakes nobody.
///
/// It fails with [`WouldBlock`](io::ErrorKind::WouldBlock) while the mapping is changing: read the
/// descriptor's events, and call it again.
pub fn fill(uffd: &Uffd, addresses: Range<usize>, page: usize, source: Source) -> io::Result<()> {
    let mut done = 0;
    while done < addresses.len() {
        let (at, len) = (without_provenance_mut(addresses.start + done), addresses.len() - done);
        let filled = match source {
            Source::Bytes(bytes) => {
                let from = bytes[done..][..len].as_ptr().cast();
                // SAFETY: `from` has that many bytes. The kernel writes only to registered pages
                // that are absent, whose contents nobody can have seen.
                unsafe { uffd.copy(from, at, len, false) }
            }
            // SAFETY: as above.
            Source::Zeros => unsafe { uffd.zeropage(at, len, false) },
            Source::File => uffd.r#continue(at, len, false).map(|len| len as usize),
        };
        done += match filled {
            Ok(len) => len,
            // With no progress at all, the count is a negative error number.
            Err(userfaultfd::Error::PartiallyCopied(len)) if len.cast_signed() > 0 => len,
            Err(error) => match os_error(error) {
                error if error.raw_os_error() == Some(libc::EEXIST) => page,
                error => return Err(error),
            },
        };
    }
    Ok(())
}

/// Lets the threads that wait for `addresses` try again.
pub fn wake(uffd: &Uffd, addresses: Range<usize>) {
    // It fails only for addresses outside user space, where nobody waits.
    let _ = uffd.wake(without_provenance_mut(addresses.start), addresses.len());
}

/// Recovers the error number, which the crate's messages leave out.
pub fn os_error(error: userfaultfd::Error) -> io::Error {
    use userfaultfd::Error::{CopyFailed, PartiallyCopied, SystemError, ZeropageFailed};
    match error {
        SystemError(errno) | CopyFailed(errno) | ZeropageFailed(errno) => {
            io::Error::from_raw_os_error(errno as i32)
        }
        PartiallyCopied(_) => io::Error::from_raw_os_error(libc::EAGAIN),
        other => io::Error::other(other),
    }
}
