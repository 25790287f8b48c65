//! The `ioctl` requests that a jail may allow, besides KVM's. Their numbers hold their arguments'
//! sizes, and the crates that make the calls keep them private.

use libc::{_IOR, _IOWR};
use thawbox_sys::ioctl_requests;

const UFFDIO: u32 = 0xAA;

// Each argument is so many 64-bit words.
ioctl_requests!(SERVE_FAULTS:
    UFFDIO_REGISTER = _IOWR::<[u64; 4]>(UFFDIO, 0x00),
    UFFDIO_UNREGISTER = _IOR::<[u64; 2]>(UFFDIO, 0x01),
    UFFDIO_WAKE = _IOR::<[u64; 2]>(UFFDIO, 0x02),
    UFFDIO_COPY = _IOWR::<[u64; 5]>(UFFDIO, 0x03),
    UFFDIO_ZEROPAGE = _IOWR::<[u64; 4]>(UFFDIO, 0x04),
    UFFDIO_CONTINUE = _IOWR::<[u64; 4]>(UFFDIO, 0x07),
);

// Which of the two forms is used depends on the C library's version.
ioctl_requests!(SEE_TERMINAL:
    TCGETS = libc::TCGETS,
    TCGETS2 = libc::TCGETS2,
    TIOCGPGRP = libc::TIOCGPGRP,
    TIOCGWINSZ = libc::TIOCGWINSZ,
);

ioctl_requests!(SET_TERMINAL: TCSETS = libc::TCSETS, TCSETS2 = libc::TCSETS2);
