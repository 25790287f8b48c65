//! A userfaultfd that also serves faults taken in kernel mode, as KVM's are.
//!
//! The `userfaultfd` crate gives up when the device exists but is forbidden, though the system call
//! may be allowed. It cannot ask for minor faults either, and it needs libclang to be built.
#![allow(unsafe_code, reason = "makes descriptors with raw calls, and has the kernel fill pages")]

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

#[allow(clippy::wildcard_imports, reason = "these are the kernel's names")]
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{
    UFFDIO_API, UFFDIO_CONTINUE, UFFDIO_COPY, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WAKE,
    UFFDIO_ZEROPAGE,
};

use crate::check;

/// The `ioctl` requests that serving faults takes, for a seccomp filter.
pub const REQUESTS: &[u32] = &[
    UFFDIO_REGISTER,
    UFFDIO_UNREGISTER,
    UFFDIO_WAKE,
    UFFDIO_COPY,
    UFFDIO_ZEROPAGE,
    UFFDIO_CONTINUE,
];

const USERFAULTFD_IOC_NEW: libc::Ioctl = 0xAA00;
/// It is the same for every request that fills pages.
const DONT_WAKE: u64 = UFFDIO_COPY_MODE_DONTWAKE as u64;

/// Reports the page faults of a process, this one or another.
pub struct Uffd(File);

/// What has happened in that process.
pub enum Event {
    /// A thread waits for a page.
    Fault {
        /// The page's.
        address: usize,
        /// Whether the thread would write there.
        is_write: bool,
    },
    /// The pages at these addresses have been given back.
    Remove(Range<usize>),
    /// Anything else.
    Other,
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

impl Uffd {
    /// A new one from the system call. It blocks.
    pub fn by_system_call() -> io::Result<Self> {
        // SAFETY: the call takes only flags, and returns a new descriptor or -1.
        unsafe { Self::own(libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC) as libc::c_int) }
    }

    /// The same from `/dev/userfaultfd`.
    pub fn by_device() -> io::Result<Self> {
        let device = File::options().read(true).write(true).open("/dev/userfaultfd")?;
        let flags = libc::O_CLOEXEC as libc::c_ulong;
        // SAFETY: the request takes only flags, and returns a new descriptor or -1.
        unsafe { Self::own(libc::ioctl(device.as_raw_fd(), USERFAULTFD_IOC_NEW, flags)) }
    }

    /// # Safety
    ///
    /// `fd` is negative, or a userfaultfd that nothing else owns.
    unsafe fn own(fd: libc::c_int) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        check(fd).map(|fd| Self(unsafe { File::from_raw_fd(fd) }))
    }

    /// Takes a descriptor that another process has sent, if it is a userfaultfd. Without `/proc`,
    /// any has to be taken on trust.
    pub fn adopt(descriptor: OwnedFd) -> Option<Self> {
        let kind = std::fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd())).ok();
        let is_one = kind.is_none_or(|kind| kind.as_os_str() == "anon_inode:[userfaultfd]");
        is_one.then(|| Self(descriptor.into()))
    }

    /// Has a new one report missing and minor faults on shared memory, and no other event.
    pub fn enable(&self) -> io::Result<()> {
        let features = (UFFD_FEATURE_MISSING_SHMEM | UFFD_FEATURE_MINOR_SHMEM).into();
        self.request(UFFDIO_API, &mut uffdio_api { api: UFFD_API.into(), features, ioctls: 0 })
    }

    /// Reports both kinds of fault at `addresses`.
    pub fn register(&self, addresses: Range<usize>) -> io::Result<()> {
        let mode = (UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_MINOR).into();
        let mut argument = uffdio_register { range: range(addresses), mode, ioctls: 0 };
        self.request(UFFDIO_REGISTER, &mut argument)
    }

    /// Leaves the faults at `addresses` to the kernel.
    pub fn unregister(&self, addresses: Range<usize>) -> io::Result<()> {
        self.request(UFFDIO_UNREGISTER, &mut range(addresses))
    }

    /// The next event, or `None` if there is none and the descriptor does not block.
    pub fn read_event(&self) -> io::Result<Option<Event>> {
        let mut message = [[0; 8]; size_of::<uffd_msg>() / 8];
        match (&self.0).read_exact(message.as_flattened_mut()) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(None),
            read => read?,
        }
        let [first, second] = [message[1], message[2]].map(usize::from_ne_bytes);
        Ok(Some(match message[0][0].into() {
            UFFD_EVENT_PAGEFAULT => {
                let is_write = first & UFFD_PAGEFAULT_FLAG_WRITE as usize != 0;
                Event::Fault { address: second, is_write }
            }
            UFFD_EVENT_REMOVE => Event::Remove(first..second),
            UFFD_EVENT_FORK => {
                // SAFETY: reading this event has made a descriptor, for the child's faults.
                drop(unsafe { Self::own(first as libc::c_int) });
                Event::Other
            }
            _ => Event::Other,
        }))
    }

    /// Fills the pages at `addresses` that are absent, and wakes nobody.
    ///
    /// It fails with [`WouldBlock`](ErrorKind::WouldBlock) while the mapping is changing: read the
    /// events, and call it again.
    pub fn fill(&self, addresses: Range<usize>, page: usize, source: Source) -> io::Result<()> {
        let mut done = 0;
        while done < addresses.len() {
            let (range, mode) = (range(addresses.start + done..addresses.end), DONT_WAKE);
            let (result, filled) = match source {
                Source::Bytes(bytes) => {
                    let src = bytes[done..addresses.len()].as_ptr().expose_provenance() as u64;
                    let mut it =
                        uffdio_copy { dst: range.start, src, len: range.len, mode, copy: 0 };
                    (self.request(UFFDIO_COPY, &mut it), it.copy)
                }
                Source::Zeros => {
                    let mut it = uffdio_zeropage { range, mode, zeropage: 0 };
                    (self.request(UFFDIO_ZEROPAGE, &mut it), it.zeropage)
                }
                Source::File => {
                    let mut it = uffdio_continue { range, mode, mapped: 0 };
                    (self.request(UFFDIO_CONTINUE, &mut it), it.mapped)
                }
            };
            done += match result {
                Ok(()) => break,
                Err(_) if filled > 0 => filled as usize,
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => page,
                Err(cause) => return Err(cause),
            };
        }
        Ok(())
    }

    /// Lets the threads that wait for `addresses` try again.
    pub fn wake(&self, addresses: Range<usize>) {
        // It fails only for addresses outside user space, where nobody waits.
        let _ = self.request(UFFDIO_WAKE, &mut range(addresses));
    }

    fn request<T>(&self, number: u32, argument: &mut T) -> io::Result<()> {
        assert_eq!(number as usize >> 16 & 0x3fff, size_of::<T>(), "the request names this size");
        // SAFETY: the argument is as large as the request says, and a copy's source as long as its
        // range. Besides, the kernel writes only to pages that are absent, which nobody has seen.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), number as _, &raw mut *argument) }).map(drop)
    }
}

impl AsFd for Uffd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn range(addresses: Range<usize>) -> uffdio_range {
    uffdio_range { start: addresses.start as u64, len: addresses.len() as u64 }
}
