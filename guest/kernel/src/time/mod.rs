//! Times as programs pass them, the clocks that they name, and the timers that they set.

pub mod adjust;
mod clock;
mod timer;

pub use clock::{Clock, Deadline};
pub use timer::{Setting, Timer};

use crate::prelude::*;

/// Nanoseconds in a second.
pub const SECOND: u64 = 1_000_000_000;

/// Nanoseconds in a millisecond.
pub const MILLISECOND: u64 = 1_000_000;

/// Nanoseconds in the tick of `times` and `/proc`.
pub const TICK: u64 = SECOND / 100;

/// The monotonic time that lies `nanoseconds` ahead.
pub fn after(nanoseconds: u64) -> u64 {
    frame::clock::monotonic().saturating_add(nanoseconds)
}

/// The nanoseconds left until the monotonic time `deadline`.
pub fn until(deadline: u64) -> u64 {
    deadline.saturating_sub(frame::clock::monotonic())
}

/// Seconds, and a fraction of one in units of `UNIT` nanoseconds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C, packed)]
pub struct Time<const UNIT: u64> {
    pub seconds: i64,
    pub fraction: i64,
}

/// `struct timespec`.
pub type Timespec = Time<1>;

/// `struct timeval`.
pub type Timeval = Time<1000>;

impl<const UNIT: u64> Time<UNIT> {
    /// The time of day.
    pub fn now() -> Self {
        Self::from_nanoseconds(frame::clock::realtime())
    }

    pub fn from_nanoseconds(nanoseconds: u64) -> Self {
        Self {
            seconds: (nanoseconds / SECOND) as i64,
            fraction: (nanoseconds % SECOND / UNIT) as i64,
        }
    }

    /// For a time that may be before 1970.
    pub fn from_signed_nanoseconds(nanoseconds: i64) -> Self {
        let (second, unit) = (SECOND as i64, UNIT as i64);
        Self {
            seconds: nanoseconds.div_euclid(second),
            fraction: nanoseconds.rem_euclid(second) / unit,
        }
    }

    pub fn to_signed_nanoseconds(self) -> i64 {
        self.seconds.saturating_mul(SECOND as i64).saturating_add(self.fraction * UNIT as i64)
    }

    /// Whether the fraction is less than a second and not negative.
    pub fn is_normal(self) -> bool {
        (self.fraction as u64) < SECOND / UNIT
    }

    /// The nanoseconds in a span that a program gave, with centuries taken as for ever.
    pub fn to_nanoseconds(self) -> Result<u64> {
        ensure(self.seconds >= 0 && self.is_normal(), EINVAL)?;
        Ok((self.seconds as u64).saturating_mul(SECOND).saturating_add(self.fraction as u64 * UNIT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_checked_and_saturate() {
        assert_eq!(Timeval { seconds: 2, fraction: 5 }.to_nanoseconds(), Ok(2_000_005_000));
        assert_eq!(Timeval { seconds: 0, fraction: 1_000_000 }.to_nanoseconds(), Err(EINVAL));
        assert_eq!(Timespec { seconds: 0, fraction: -1 }.to_nanoseconds(), Err(EINVAL));
        assert_eq!(Timespec { seconds: -1, fraction: 0 }.to_nanoseconds(), Err(EINVAL));
        assert_eq!(Timespec { seconds: i64::MAX, fraction: 1 }.to_nanoseconds(), Ok(u64::MAX));
    }
}
