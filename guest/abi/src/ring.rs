//! The two rings of [packets](crate::packet), one each way.
//!
//! Both sides use this code, each through its own view of guest memory. Whatever the counters and
//! the bytes hold, it touches nothing outside the ring and takes no packet that is not whole.

use alloc::vec::Vec;

use crate::control;
use crate::layout::RINGS;
use crate::packet::{Header, Kind, MAX_PAYLOAD};

/// The bytes in each ring.
pub const SIZE: usize = 128 * 1024;

const _: () = assert!(SIZE.is_power_of_two() && SIZE >= Header::SIZE + MAX_PAYLOAD);

/// A view of the rings and the control page, by guest-physical address.
pub trait Shared {
    /// Copies bytes out.
    fn read(&self, address: u64, into: &mut [u8]);
    /// Copies bytes in.
    fn write(&self, address: u64, from: &[u8]);
    /// Reads a word in one access, before any later read.
    fn load(&self, address: u64) -> u64;
    /// Writes a word in one access, after all earlier writes.
    fn store(&self, address: u64, value: u64);
}

/// The other side has written nonsense into a ring or its counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Where a ring's bytes and counters are.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    bytes: u64,
    written: u64,
    read: u64,
}

/// The ring that the host writes.
pub const TO_GUEST: Ring =
    Ring { bytes: RINGS, written: control!(to_guest.written), read: control!(to_guest.read) };

/// The ring that the guest writes.
pub const TO_HOST: Ring = Ring {
    bytes: RINGS + SIZE as u64,
    written: control!(to_host.written),
    read: control!(to_host.read),
};

impl Ring {
    /// Where its bytes start.
    pub const fn address(self) -> u64 {
        self.bytes
    }

    /// Whether every packet written has been read.
    pub fn is_empty(self, memory: &impl Shared) -> bool {
        memory.load(self.written) == memory.load(self.read)
    }

    /// Appends a packet, and says whether there was room for it.
    ///
    /// # Panics
    /// If the payload is longer than [`MAX_PAYLOAD`].
    pub fn push(
        self,
        memory: &impl Shared,
        kind: Kind,
        id: u32,
        payload: &[u8],
    ) -> Result<bool, Corrupt> {
        assert!(payload.len() <= MAX_PAYLOAD, "a payload must fit in one packet");
        let (start, used) = self.filled(memory)?;
        if used + Header::SIZE + payload.len() > SIZE {
            return Ok(false);
        }
        let mut position = start.wrapping_add(used as u64);
        for bytes in [&Header { kind, id, len: payload.len() as u32 }.to_bytes()[..], payload] {
            let (address, room) = self.locate(position);
            let (first, wrapped) = bytes.split_at(bytes.len().min(room));
            memory.write(address, first);
            memory.write(self.bytes, wrapped);
            position = position.wrapping_add(bytes.len() as u64);
        }
        memory.store(self.written, position);
        Ok(true)
    }

    /// Takes the oldest packet, replacing what `payload` held.
    pub fn pop(
        self,
        memory: &impl Shared,
        payload: &mut Vec<u8>,
    ) -> Result<Option<Header>, Corrupt> {
        let (start, used) = self.filled(memory)?;
        if used == 0 {
            return Ok(None);
        }
        let mut header = [0; Header::SIZE];
        let position = self.copy_out(memory, start, &mut header);
        let header = Header::from_bytes(header)
            .filter(|header| Header::SIZE + header.len as usize <= used)
            .ok_or(Corrupt)?;
        payload.resize(header.len as usize, 0);
        memory.store(self.read, self.copy_out(memory, position, payload));
        Ok(Some(header))
    }

    /// The position and length of what is unread.
    fn filled(self, memory: &impl Shared) -> Result<(u64, usize), Corrupt> {
        let start = memory.load(self.read);
        let used = memory.load(self.written).wrapping_sub(start);
        if used <= SIZE as u64 { Ok((start, used as usize)) } else { Err(Corrupt) }
    }

    /// A position's address, and the bytes from there to the ring's end.
    fn locate(self, position: u64) -> (u64, usize) {
        let offset = position % SIZE as u64;
        (self.bytes + offset, SIZE - offset as usize)
    }

    fn copy_out(self, memory: &impl Shared, position: u64, into: &mut [u8]) -> u64 {
        let len = into.len();
        let (address, room) = self.locate(position);
        let (first, wrapped) = into.split_at_mut(len.min(room));
        memory.read(address, first);
        memory.read(self.bytes, wrapped);
        position.wrapping_add(len as u64)
    }
}
