//! Tells whether this process can use the kernel features behind the lazy modes.

use std::io;

use thawbox_sys::userfaultfd::Uffd;

/// A kernel feature that cannot be used: why, and how to mend it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{feature} is unavailable: {reason}; {remedy}")]
#[non_exhaustive]
pub struct Unavailable {
    /// `userfaultfd` or `io_uring`.
    pub feature: &'static str,
    /// What the kernel answered.
    pub reason: String,
    /// What the user can do.
    pub remedy: &'static str,
}

/// Checks for a userfaultfd that can serve faults taken in the kernel, as KVM's are.
///
/// [`Mode::Uffd`](crate::Mode::Uffd) and [`Mode::Prefetch`](crate::Mode::Prefetch) need it.
pub fn userfaultfd() -> Result<(), Unavailable> {
    open_userfaultfd().map(drop)
}

pub(crate) fn open_userfaultfd() -> Result<Uffd, Unavailable> {
    let uffd = Uffd::by_system_call().or_else(|call| {
        Uffd::by_device().map_err(|device| Unavailable::userfaultfd_refused(&device, &call))
    })?;
    uffd.enable().map_err(Unavailable::userfaultfd_too_old)?;
    Ok(uffd)
}

/// Checks for io_uring, which [`Mode::Prefetch`](crate::Mode::Prefetch) needs.
pub fn io_uring() -> Result<(), Unavailable> {
    thawbox_sys::io_uring::check().map_err(Unavailable::io_uring_refused)
}

impl Unavailable {
    fn userfaultfd_refused(device: &io::Error, call: &io::Error) -> Self {
        let remedy = match (device.raw_os_error(), call.raw_os_error()) {
            (_, Some(libc::EMFILE | libc::ENFILE)) => "raise the limit on open files (`ulimit -n`)",
            (Some(libc::EACCES), _) => {
                "get access to the device (`sudo setfacl -m u:$USER:rw /dev/userfaultfd`), \
                 or run `sudo sysctl vm.unprivileged_userfaultfd=1`"
            }
            (_, Some(libc::ENOSYS)) => {
                "use a kernel built with CONFIG_USERFAULTFD; in Docker add `--device /dev/userfaultfd`"
            }
            _ => {
                "run `sudo sysctl vm.unprivileged_userfaultfd=1`; \
                 in Docker add `--device /dev/userfaultfd`"
            }
        };
        let reason = format!("/dev/userfaultfd: {device}, and the system call: {call}");
        Self { feature: "userfaultfd", reason, remedy }
    }

    fn userfaultfd_too_old(cause: io::Error) -> Self {
        let reason = format!("it cannot serve minor faults on shared memory: {cause}");
        Self { feature: "userfaultfd", reason, remedy: "use Linux 5.14 or later" }
    }

    pub(crate) fn io_uring_refused(cause: io::Error) -> Self {
        let remedy = match cause.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => "raise the limit on open files (`ulimit -n`)",
            Some(libc::ENOMEM) => "raise the limit on locked memory (`ulimit -l`)",
            Some(libc::ENOSYS) => {
                "use a kernel built with CONFIG_IO_URING; in Docker allow the io_uring calls \
                 with `--security-opt seccomp=PROFILE`"
            }
            _ => {
                "run `sudo sysctl kernel.io_uring_disabled=0`; in Docker allow the io_uring calls \
                 with `--security-opt seccomp=PROFILE`"
            }
        };
        Self { feature: "io_uring", reason: cause.to_string(), remedy }
    }
}
