//! Room on the host's disk that the guests of several processes share.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, MemfdFlags, SeekFrom};

/// The offset that stands for no room, since there can be less.
const ZERO: i64 = 1 << 62;

/// A count of bytes that any process with its descriptor can change.
///
/// It is the offset of an empty file. Linux moves that atomically, so there is no lock that a process
/// could die with, and a jail need allow nothing more for it.
#[derive(Debug)]
pub struct Allowance(OwnedFd);

/// Room that no other guest gets until this is dropped.
pub(crate) struct Hold<'a> {
    allowance: &'a Allowance,
    pub bytes: u64,
}

impl Allowance {
    /// The most that it is to be given.
    pub const MAX: u64 = 1 << 60;

    /// One with no room.
    pub fn new() -> io::Result<Self> {
        let file = fs::memfd_create("thawbox-allowance", MemfdFlags::CLOEXEC)?;
        fs::seek(&file, SeekFrom::Current(ZERO))?;
        Ok(Self(file))
    }

    /// Adds room, or takes it away. Returns what is then left.
    pub fn add(&self, bytes: i64) -> i64 {
        fs::seek(&self.0, SeekFrom::Current(bytes)).map_or(0, |offset| offset as i64 - ZERO)
    }

    /// It is negative if more has been taken than there was.
    pub fn left(&self) -> i64 {
        self.add(0)
    }

    /// As much of `wanted` as there is.
    pub(crate) fn hold(&self, wanted: u64) -> Hold<'_> {
        let asked = wanted.min(self.left().max(0) as u64) as i64;
        // Another may have come between the two calls.
        let lacking = (-self.add(-asked)).clamp(0, asked);
        if lacking > 0 {
            self.add(lacking);
        }
        Hold { allowance: self, bytes: (asked - lacking) as u64 }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.allowance.add(self.bytes as i64);
    }
}

impl From<OwnedFd> for Allowance {
    fn from(file: OwnedFd) -> Self {
        Self(file)
    }
}

impl AsFd for Allowance {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_take_at_once_get_no_more_than_there_is() {
        let allowance = Allowance::new().unwrap();
        allowance.add(100_000);
        let take_all = || {
            let own = Allowance::from(allowance.0.try_clone().unwrap());
            let holds = std::iter::repeat_with(|| own.hold(7)).take_while(|it| it.bytes > 0);
            holds.map(|it| std::mem::ManuallyDrop::new(it).bytes).sum::<u64>()
        };
        let taken: u64 = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(take_all)).into_iter().map(|it| it.join().unwrap()).sum()
        });
        assert!((0..28).contains(&allowance.left()));
        assert_eq!(taken as i64 + allowance.left(), 100_000);
    }
}
