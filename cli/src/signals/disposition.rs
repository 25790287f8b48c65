//! Whether this process was started with a signal ignored.

#![expect(
    unsafe_code,
    reason = "only `sigaction` tells, as the jail has no /proc, and no crate wraps it safely"
)]

use libc::c_int;

/// As `nohup` leaves it.
pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in the old.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
