//! The host's ends of byte streams, and their credit.

use abi::message::StreamId;
use abi::packet::{INITIAL_CREDIT, Kind};

use super::wire::Wire;
use crate::connection::BATCH;
use crate::{Error, Result};

/// How much is sent in one packet. The guest holds that twice on its way, in pages that are dear to
/// a new VM.
const PIECE: usize = 16 << 10;

/// A stream from the guest.
pub struct Inbound {
    pub id: StreamId,
    /// What the guest may still send.
    credit: usize,
    /// What has been dealt with, but not yet granted again.
    released: usize,
    is_open: bool,
}

impl Inbound {
    pub fn new(wire: &mut Wire) -> Self {
        Self::numbered(wire.new_id())
    }

    pub fn numbered(id: StreamId) -> Self {
        Self { id, credit: INITIAL_CREDIT as usize, released: 0, is_open: true }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether a packet with this number is for the stream.
    pub fn is(&self, id: StreamId) -> bool {
        self.is_open && self.id == id
    }

    /// Counts bytes that have arrived.
    pub fn accept(&mut self, len: usize) -> Result<()> {
        self.credit = (self.credit.checked_sub(len))
            .ok_or_else(|| Error::protocol("sent more than it had credit for"))?;
        Ok(())
    }

    /// Counts bytes that have left the host. They are granted again in batches.
    pub fn release(&mut self, wire: &mut Wire, len: usize) {
        self.released += len;
        if self.is_open && self.released >= BATCH {
            wire.send(Kind::Credit, self.id, &(self.released as u32).to_le_bytes());
            self.credit += std::mem::take(&mut self.released);
        }
    }

    /// The guest has ended the stream.
    pub fn ended(&mut self) {
        self.is_open = false;
    }

    /// Tells the guest to stop, unless it has.
    pub fn close(&mut self, wire: &mut Wire) {
        if std::mem::take(&mut self.is_open) {
            wire.send(Kind::Reset, self.id, &[]);
        }
    }
}

/// A stream to the guest.
pub struct Outbound {
    pub id: StreamId,
    credit: usize,
    is_open: bool,
}

impl Outbound {
    pub fn new(wire: &mut Wire) -> Self {
        Self::numbered(wire.new_id())
    }

    pub fn numbered(id: StreamId) -> Self {
        Self { id, credit: INITIAL_CREDIT as usize, is_open: true }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn grant(&mut self, len: u32) {
        self.credit = self.credit.saturating_add(len as usize);
    }

    /// The guest's reader has gone.
    pub fn reset(&mut self) {
        self.is_open = false;
    }

    /// Sends as many of the bytes as it may, and returns their number. The backlog is a limit too,
    /// because a guest can grant what it will never read.
    pub fn send(&mut self, wire: &mut Wire, bytes: &[u8]) -> usize {
        if bytes.is_empty() {
            return 0;
        }
        let room = (INITIAL_CREDIT as usize).saturating_sub(wire.link.backlog());
        let len = if self.is_open { bytes.len().min(self.credit).min(room) } else { 0 };
        bytes[..len].chunks(PIECE).for_each(|part| wire.send(Kind::Data, self.id, part));
        self.credit -= len;
        len
    }

    /// Ends a stream whose content is not whole.
    pub fn abandon(&mut self, wire: &mut Wire) {
        if std::mem::take(&mut self.is_open) {
            wire.send(Kind::Reset, self.id, &[]);
        }
    }

    pub fn end(&mut self, wire: &mut Wire) {
        if std::mem::take(&mut self.is_open) {
            wire.send(Kind::End, self.id, &[]);
        }
    }
}
