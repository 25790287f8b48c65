//! Safe forms of the Linux calls that Thawbox needs, and that no library in use wraps.
//!
//! The host's unsafe code is here and in `thawbox-vm`, which talks to KVM. Nothing here knows of
//! snapshots or guests.

pub mod cores;
pub mod io_uring;
pub mod kick;
pub mod landlock;
pub mod memory;
pub mod process;
pub mod userfaultfd;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose updates cannot panic half way, so that a poisoned one is as good as any.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The result of a call that sets `errno` when it returns a negative number.
pub fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Defines `ioctl` requests under the kernel's names, and a list of them for a seccomp filter.
#[macro_export]
macro_rules! ioctl_requests {
    ($list:ident: $($name:ident = $number:expr),+ $(,)?) => {
        $(pub const $name: libc::Ioctl = $number;)+
        pub const $list: &[u32] = &[$($name as u32),+];
    };
}
