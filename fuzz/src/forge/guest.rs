//! A guest that writes to the channel what its records say, whatever the host asks.
//!
//! | Record | Fields | Meaning |
//! |---|---|---|
//! | `P` | `u8` kind, `u8` number, payload | A packet |
//! | `Z` | `u8` kind, `u8` number, `u16` length, `u8` turns | A packet of zeros in each of some turns |
//! | `E` | `u8` stream, an entry | An archive's entry, with its right length |
//! | `R` | bytes | Written to the ring as they are |
//! | `C` | `u64` read, `u64` written | The ring's counters |
//! | `Y` | | The end of a turn: the host empties the ring |
//!
//! After its last turn it crashes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;

use abi::control;
use abi::layout::{CONTROL, KERNEL, RINGS};
use abi::packet::{Kind, MAX_PAYLOAD};
use abi::ring::{SIZE, Shared, TO_HOST};
use thawbox::fuzzing::Message;

use crate::records::{Fields, words};

/// Enough to use up a stream's credit several times.
const MAX_ZEROS: usize = 1 << 20;

/// The control page and the rings. An access outside them panics.
struct Channel(RefCell<Vec<u8>>);

/// What the host finds in each turn, up to the first in which the ring is corrupt.
pub fn turns(records: &[(u8, Fields)]) -> VecDeque<Vec<Message>> {
    let channel = Channel(vec![0; (KERNEL - CONTROL) as usize].into());
    let (mut turns, mut zeros) = (VecDeque::new(), 0);
    let mut end_turn = || channel.drain().map(|packets| turns.push_back(packets));
    let mut play = |&(letter, mut fields): &(u8, Fields)| {
        match letter {
            b'P' => channel.push(fields.u8(), fields.u8(), fields.rest()),
            b'Z' => {
                let (kind, id, payload) = (fields.u8(), fields.u8(), vec![0; fields.u16().into()]);
                for _ in 0..fields.u8() {
                    zeros += payload.len().max(1000);
                    (zeros <= MAX_ZEROS).then(|| channel.push(kind, id, &payload))?;
                    end_turn()?;
                }
            }
            b'E' => {
                let (id, entry) = (fields.u8(), fields.rest());
                let record = [&words(&[entry.len() as u32]), entry].concat();
                channel.push(Kind::Data as u8, id, &record);
            }
            b'R' => channel.append(fields.rest()),
            b'C' => {
                channel.store(control!(to_host.read), fields.u64());
                channel.store(control!(to_host.written), fields.u64());
            }
            b'Y' => end_turn()?,
            _ => {}
        }
        Some(())
    };
    records.iter().try_for_each(&mut play).and_then(|()| end_turn());
    turns
}

impl Channel {
    /// Unlike a sound guest, it does not look for room.
    fn push(&self, kind: u8, id: u8, payload: &[u8]) {
        self.append(&words(&[kind.into(), id.into(), payload.len() as u32]));
        self.append(payload);
    }

    fn append(&self, bytes: &[u8]) {
        let (ring, written) = (RINGS + SIZE as u64, self.load(control!(to_host.written)));
        let (start, bytes) = (written as usize % SIZE, &bytes[..bytes.len().min(SIZE)]);
        let (first, wrapped) = bytes.split_at(bytes.len().min(SIZE - start));
        self.write(ring + start as u64, first);
        self.write(ring, wrapped);
        self.store(control!(to_host.written), written.wrapping_add(bytes.len() as u64));
    }

    fn drain(&self) -> Option<Vec<Message>> {
        let (mut packets, mut payload, mut len) = (Vec::new(), Vec::new(), 0);
        while let Some(header) = TO_HOST.pop(self, &mut payload).ok()? {
            len += size_of_val(&header) + payload.len();
            assert!(payload.len() <= MAX_PAYLOAD && len <= SIZE, "it took more than a ring holds");
            packets.push((header.kind, header.id, std::mem::take(&mut payload)));
        }
        Some(packets)
    }
}

fn place(address: u64, len: usize) -> Range<usize> {
    let start = (address - CONTROL) as usize;
    start..start + len
}

impl Shared for Channel {
    fn read(&self, address: u64, into: &mut [u8]) {
        into.copy_from_slice(&self.0.borrow()[place(address, into.len())]);
    }

    fn write(&self, address: u64, from: &[u8]) {
        self.0.borrow_mut()[place(address, from.len())].copy_from_slice(from);
    }

    fn load(&self, address: u64) -> u64 {
        let mut word = [0; 8];
        self.read(address, &mut word);
        u64::from_le_bytes(word)
    }

    fn store(&self, address: u64, value: u64) {
        self.write(address, &value.to_le_bytes());
    }
}
