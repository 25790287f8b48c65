//! The disk: numbered pages that the host keeps outside the guest's RAM.
//!
//! A request is the argument of a [`Disk`](crate::doorbell::Call::Disk) call, and the host has left
//! its [`Answer`] in the control page when that returns. Data passes through the
//! [window](crate::window). A page reads as zeros until it is written, and again once it is trimmed.

use core::ops::Range;

/// The most bytes that a disk can have.
pub const MAX_SIZE: u64 = 1 << 40;

/// The most pages in one request.
pub const MAX_COUNT: u32 = (1 << COUNT_BITS) - 1;

const FIRST_BITS: u32 = 28;
const COUNT_BITS: u32 = 23;
const PLACE_BITS: u32 = 10;

/// What to do with some pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Copies them to the window.
    Read,
    /// Copies them from the window.
    Write,
    /// Takes the room for them on the host, so that writing them cannot run out of it.
    Reserve,
    /// Gives their room back.
    Trim,
    /// Asks only how many bytes the host has free.
    Room,
}

/// One call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// What to do.
    pub operation: Operation,
    /// Pages of the disk.
    pub pages: Range<u32>,
    /// The page of the window where their data starts.
    pub place: u32,
}

impl Request {
    /// The doorbell's argument.
    pub fn encode(&self) -> u64 {
        let word = (self.operation as u64) << PLACE_BITS | u64::from(self.place);
        (word << COUNT_BITS | self.pages.len() as u64) << FIRST_BITS | u64::from(self.pages.start)
    }

    /// The request in a doorbell's argument, unless its operation is unknown.
    pub fn decode(mut word: u64) -> Option<Self> {
        use Operation::*;
        let [first, count, place] = [FIRST_BITS, COUNT_BITS, PLACE_BITS].map(|bits| {
            let field = word & ((1 << bits) - 1);
            word >>= bits;
            field as u32
        });
        let operation = *[Read, Write, Reserve, Trim, Room].get(word as usize)?;
        Some(Self { operation, pages: first..first + count, place })
    }
}

/// How a request went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It is done. For [`Operation::Room`], this many bytes are free.
    Done(u64),
    /// The host has no room, or the guest has had all that it may.
    Full,
    /// The host has nowhere to keep a disk.
    Absent,
}

impl Answer {
    const FULL: u64 = u64::MAX;
    const ABSENT: u64 = u64::MAX - 1;

    /// The word in the control page.
    pub fn encode(self) -> u64 {
        match self {
            Self::Done(bytes) => bytes.min(MAX_SIZE),
            Self::Full => Self::FULL,
            Self::Absent => Self::ABSENT,
        }
    }

    /// What such a word says.
    pub fn decode(word: u64) -> Self {
        match word {
            Self::FULL => Self::Full,
            Self::ABSENT => Self::Absent,
            bytes => Self::Done(bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_request_keeps_its_fields_apart() {
        let last = (MAX_SIZE / crate::layout::PAGE) as u32 - 1;
        let place = (crate::window::SIZE as u64 / crate::layout::PAGE) as u32 - 1;
        for operation in [Operation::Read, Operation::Room] {
            let request = Request { operation, pages: last..last + MAX_COUNT, place };
            assert_eq!(Request::decode(request.encode()), Some(request));
        }
        assert_eq!(Request::decode(u64::MAX), None);
    }
}
