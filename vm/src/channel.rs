//! The host's end of the rings.

use std::collections::VecDeque;

use abi::control;
use abi::packet::{Header, Kind, MAX_PAYLOAD};
use abi::ring::{Corrupt, Shared, TO_GUEST, TO_HOST};

use crate::{Error, Result};

/// More than the longest request and all streams' credit. Only a guest that goes on sending while
/// it reads nothing gets here.
const MAX_BACKLOG: usize = 4 * abi::message::MAX_REQUEST;

/// One packet of the channel.
#[derive(Clone, Debug)]
pub struct Packet {
    /// What it is.
    pub kind: Kind,
    /// The number of its stream or request.
    pub id: u32,
    /// At most [`MAX_PAYLOAD`] bytes.
    pub payload: Vec<u8>,
}

/// The packets for which the guest's ring has had no room.
#[derive(Default)]
pub struct Outbox {
    packets: VecDeque<Packet>,
    bytes: usize,
}

fn corrupt(_: Corrupt) -> Error {
    Error::protocol("corrupted the channel")
}

impl Outbox {
    pub fn push(&mut self, packet: Packet) {
        self.bytes += Header::SIZE + packet.payload.len();
        self.packets.push_back(packet);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Moves as many packets as fit into the ring, and says whether any did.
    pub fn post(&mut self, memory: &impl Shared) -> Result<bool> {
        let before = self.bytes;
        while let Some(Packet { kind, id, payload }) = self.packets.front()
            && TO_GUEST.push(memory, *kind, *id, payload).map_err(corrupt)?
        {
            self.bytes -= Header::SIZE + payload.len();
            self.packets.pop_front();
        }
        if self.bytes > MAX_BACKLOG {
            return Err(Error::protocol("stopped reading the channel"));
        }
        memory.store(control!(backlog), (self.bytes > 0).into());
        Ok(self.bytes < before)
    }
}

/// Empties the guest's ring. Another CPU can refill it meanwhile, so this takes only a ring's worth.
///
/// A stream's packets that come in a row are joined, so that a program which writes a byte at a time
/// costs its reader little, and is not held to the [rate](crate::rate).
pub fn drain(memory: &impl Shared, received: &mut VecDeque<Packet>) -> Result<()> {
    let (mut payload, mut taken) = (Vec::new(), 0);
    while taken < abi::ring::SIZE
        && let Some(Header { kind, id, .. }) = TO_HOST.pop(memory, &mut payload).map_err(corrupt)?
    {
        taken += Header::SIZE + payload.len();
        match received.back_mut() {
            Some(last)
                if (last.kind, kind, last.id) == (Kind::Data, Kind::Data, id)
                    && last.payload.len() + payload.len() <= MAX_PAYLOAD =>
            {
                last.payload.extend(&payload);
            }
            _ => received.push_back(Packet { kind, id, payload: std::mem::take(&mut payload) }),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use abi::layout::{BLOCK, RINGS};
    use abi::ring::SIZE;

    use super::*;
    use crate::ram::Ram;

    #[test]
    fn packets_arrive_whole_and_in_order_across_every_wrap() {
        let ram = Ram::new(None, BLOCK).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        ram.store(control!(to_guest.read), u64::MAX - 5000);
        ram.store(control!(to_guest.written), u64::MAX - 5000);
        let mut outbox = Outbox::default();
        let sent: Vec<_> =
            (0..200).map(|_| vec![random.u8(..); random.usize(..=MAX_PAYLOAD)]).collect();
        for (id, payload) in (0..).zip(&sent) {
            outbox.push(Packet { kind: Kind::Data, id, payload: payload.clone() });
        }
        let mut payload = Vec::new();
        for (id, expected) in (0..).zip(&sent) {
            outbox.post(&ram).unwrap();
            assert_eq!(TO_GUEST.pop(&ram, &mut payload).unwrap().unwrap().id, id);
            assert!(payload == *expected);
        }
        assert_eq!((outbox.bytes(), ram.load(control!(backlog))), (0, 0));
    }

    #[test]
    fn only_one_streams_bytes_in_a_row_are_joined() {
        let (ram, mut received) = (Ram::new(None, BLOCK).unwrap(), VecDeque::new());
        let (data, most) = (Kind::Data, MAX_PAYLOAD);
        let rest = [(data, 2, 3), (Kind::End, 2, 0), (data, 2, most), (data, 2, 1)];
        for (kind, id, len) in [(data, 1, 1), (data, 1, 2)].into_iter().chain(rest) {
            assert_eq!(TO_HOST.push(&ram, kind, id, &vec![0; len]), Ok(true));
        }
        drain(&ram, &mut received).unwrap();
        let shapes = Vec::from_iter(received.iter().map(|it| (it.kind, it.id, it.payload.len())));
        assert_eq!(shapes, [&[(data, 1, 3)], &rest[..]].concat());
    }

    #[test]
    fn a_guest_that_reads_nothing_is_not_queued_for_without_end() {
        let (ram, mut outbox) = (Ram::new(None, BLOCK).unwrap(), Outbox::default());
        while outbox.post(&ram).is_ok() {
            assert!(outbox.bytes() <= MAX_BACKLOG);
            outbox.push(Packet { kind: Kind::Data, id: 1, payload: vec![0; MAX_PAYLOAD] });
        }
    }

    #[test]
    fn garbage_yields_no_more_than_a_ring_holds() {
        let ram = Ram::new(None, BLOCK).unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        let words = (0..SIZE / 4).flat_map(|_| (random.u32(1..9) & !3 | 4).to_le_bytes());
        ram.write(RINGS + SIZE as u64, &words.collect::<Vec<_>>());
        let mut refused = 0;
        for _ in 0..300 {
            let start = random.u64(..) << random.u32(..3);
            ram.store(control!(to_host.read), start);
            ram.store(control!(to_host.written), start.wrapping_add(random.u64(..2 * SIZE as u64)));
            let mut received = VecDeque::new();
            refused += usize::from(drain(&ram, &mut received).is_err());
            let bytes = received.iter().map(|packet| Header::SIZE + packet.payload.len());
            assert!(bytes.sum::<usize>() <= SIZE);
        }
        assert!(refused > 150);
    }
}
