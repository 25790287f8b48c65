//! The guest's only way to call the host: an 8-byte write to an address that no memory backs.
//!
//! The address names the call, and the value is its argument. At every call the host empties the
//! guest's ring and refills its own.

use crate::layout::DOORBELL;

/// What the guest wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Only the exchange of packets. The host then polls for more for a while.
    Exchange,
    /// The same, and attention after the argument's nanoseconds, in place of any earlier deadline.
    Arm,
    /// Like `Arm`, but returns only once there is attention.
    Idle,
    /// More RAM, if the limit allows.
    Grow,
    /// The control page's text, of the argument's length, is a line for the debugging log.
    Log,
    /// The kernel cannot go on. The control page holds a backtrace and, as for `Log`, the reason.
    Crash,
    /// Memory behind the [window](crate::window), if it has none yet.
    Window,
    /// The argument is a request to the [disk](crate::disk).
    Disk,
}

impl Call {
    /// The guest-physical address to write to.
    pub const fn address(self) -> u64 {
        DOORBELL + 8 * self as u64
    }

    /// The call that a write to `address` makes.
    pub fn at(address: u64) -> Option<Self> {
        use Call::*;
        [Exchange, Arm, Idle, Grow, Log, Crash, Window, Disk]
            .into_iter()
            .find(|call| call.address() == address)
    }
}
