//! The unit that travels through the channel's rings: a fixed header and a payload.
//!
//! Byte streams are multiplexed over the channel. A stream runs one way, and the host picks its
//! number in the request that opens it. Its writer starts with [`INITIAL_CREDIT`] bytes and sends
//! no more than it has been granted, so a receiver can always empty the ring and one stalled
//! stream never blocks another. Packets for a stream that is not open are dropped.
//!
//! A connection or a call to a tool is a pair of streams: an even number to the host, and the next
//! number from it.

/// The first pair of streams that the host opens. Requests and single streams stay below it.
pub const FIRST_HOST_PAIR: u32 = 1 << 30;

/// The first pair of streams that the guest opens.
pub const FIRST_GUEST_PAIR: u32 = 1 << 31;

/// The most calls to tools that a guest has open at once.
pub const MAX_CALLS: usize = 32;

/// The most payload that one packet carries.
pub const MAX_PAYLOAD: usize = 64 * 1024;

/// The bytes that a stream's writer may send before it is granted any more.
pub const INITIAL_CREDIT: u32 = 256 * 1024;

/// What a packet means, and so what its `id` and payload are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    /// Bytes of stream `id`.
    Data = 1,
    /// The reader of stream `id` grants more bytes: a little-endian `u32`.
    Credit = 2,
    /// The writer of stream `id` has finished.
    End = 3,
    /// The reader of stream `id` has gone; the writer should stop. From the writer, it ends a stream
    /// whose content is not whole.
    Reset = 4,
    /// The first bytes of a message too long for one packet. The next `Request`, `Reply` or
    /// `Notice` completes it.
    Part = 5,
    /// A [`Request`](crate::message::Request), numbered `id` by the host.
    Request = 6,
    /// The one [`Reply`](crate::message::Reply) to request `id`.
    Reply = 7,
    /// A [`Notice`](crate::message::Notice) about what request `id` started, or 0 for none.
    Notice = 8,
    /// The guest opens the pair `id` to call a tool. It sends the call to its end, and then reads
    /// the answer.
    Call = 9,
    /// The guest opens the pair `id` for a connection to a port on which the host
    /// [listens](crate::message::Request::Listen). The payload is the port, in little-endian order.
    Connection = 10,
}

/// What stands before each payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the packet means.
    pub kind: Kind,
    /// The stream or request that it belongs to.
    pub id: u32,
    /// The payload's length, at most [`MAX_PAYLOAD`].
    pub len: u32,
}

impl Header {
    /// The length of an encoded header.
    pub const SIZE: usize = 12;

    /// Encodes the header as three little-endian words.
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let (words, _) = bytes.as_chunks_mut();
        words.copy_from_slice(&[self.kind as u32, self.id, self.len].map(u32::to_le_bytes));
        bytes
    }

    /// Decodes a header, unless its kind is unknown or its payload too long.
    pub fn from_bytes(bytes: [u8; Self::SIZE]) -> Option<Self> {
        use Kind::*;
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        let kinds = [Data, Credit, End, Reset, Part, Request, Reply, Notice, Call, Connection];
        let kind = kinds.into_iter().find(|&kind| kind as u32 == word(0))?;
        (word(2) as usize <= MAX_PAYLOAD).then(|| Self { kind, id: word(1), len: word(2) })
    }
}
