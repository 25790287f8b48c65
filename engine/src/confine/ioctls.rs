//! The `ioctl` requests that a jail may allow on a terminal.

use thawbox_sys::ioctl_requests;

// Which of the two forms is used depends on the C library's version.
ioctl_requests!(SEE_TERMINAL:
    TCGETS = libc::TCGETS,
    TCGETS2 = libc::TCGETS2,
    TIOCGPGRP = libc::TIOCGPGRP,
    TIOCGWINSZ = libc::TIOCGWINSZ,
);

ioctl_requests!(SET_TERMINAL: TCSETS = libc::TCSETS, TCSETS2 = libc::TCSETS2);
