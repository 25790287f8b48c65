//! Linux's error numbers.

use core::fmt;

/// Why a system call failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u16);

/// The outcome of anything that a system call does.
pub type Result<T = (), E = Errno> = core::result::Result<T, E>;

/// A signal interrupted the call: it starts again if the handler has `SA_RESTART`, and otherwise
/// fails with `EINTR`. Programs never see this number.
pub const ERESTART_IF_ASKED: Errno = Errno(512);

/// The same, but the call starts again whatever the handler's flags.
pub const ERESTART_ALWAYS: Errno = Errno(513);

/// The call has looked for a [promised](crate::vfs::promises) file, and starts again once that is there.
pub const EPROMISED: Errno = Errno(515);

impl Errno {
    /// What a system call that fails with this returns.
    pub fn to_register(self) -> u64 {
        u64::from(self.0).wrapping_neg()
    }
}

macro_rules! errnos {
    ($($name:ident)*) => {
        $(pub const $name: Errno = Errno(linux_raw_sys::errno::$name as u16);)*

        impl fmt::Debug for Errno {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $($name => f.write_str(stringify!($name)),)*
                    ERESTART_IF_ASKED => f.write_str("ERESTARTSYS"),
                    ERESTART_ALWAYS => f.write_str("ERESTARTNOINTR"),
                    Errno(number) => write!(f, "errno {number}"),
                }
            }
        }
    };
}

errnos! {
    EIDRM ENOMSG ECANCELED ENOKEY EKEYREVOKED EKEYEXPIRED EDQUOT
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT EBUSY
    EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL EMFILE ENOTTY ETXTBSY EFBIG ENOSPC ESPIPE EPIPE ERANGE
    EDEADLK ENAMETOOLONG ENOSYS ENOTEMPTY ELOOP ENODATA EOVERFLOW ELIBBAD EOPNOTSUPP ETIMEDOUT
    EDOM ENOTSOCK EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT
    EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETUNREACH ECONNABORTED ECONNRESET ENOBUFS EISCONN
    ENOTCONN ECONNREFUSED EALREADY EINPROGRESS EHOSTUNREACH EROFS ESTALE
}

/// Fails with `errno` unless `condition` holds.
pub fn ensure(condition: bool, errno: Errno) -> Result {
    if condition { Ok(()) } else { Err(errno) }
}

/// Makes `attempt` again while it finds that the host has changed what a name stands for, a few times.
pub fn retry_if_stale<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    const RETRIES: usize = 8;
    let mut outcomes = core::iter::repeat_with(&mut attempt).take(RETRIES);
    outcomes.find(|outcome| !matches!(outcome, Err(ESTALE))).unwrap_or(Err(ESTALE))
}

/// For calls that a handler always interrupts, whatever its flags.
pub fn never_restart(errno: Errno) -> Errno {
    if errno == ERESTART_IF_ASKED { EINTR } else { errno }
}

/// Fails with `EINVAL` if `flags` has a bit outside `known`.
pub fn only_flags(flags: u32, known: u32) -> Result {
    ensure(flags & !known == 0, EINVAL)
}

impl From<frame::memory::OutOfMemory> for Errno {
    fn from(_: frame::memory::OutOfMemory) -> Self {
        ENOMEM
    }
}
