//! One call to a tool, from its first byte to the last of its answer.

use std::time::Instant;

use super::stream::{Inbound, Outbound};
use super::wire::{Event, Wire};
use crate::Result;
use crate::tools::{Grant, Pending};

/// The longest call: its tool's name and its arguments.
const MAX_CALL: usize = 4 << 20;

const TOO_LARGE: &[u8] = b"-too_large -\nthe arguments exceed 4 MiB";

pub(super) struct Call {
    inbound: Inbound,
    outbound: Outbound,
    stage: Stage,
}

enum Stage {
    Asking(Vec<u8>),
    /// What still comes is dropped.
    TooLarge,
    Working(Pending),
    Answering {
        answer: Vec<u8>,
        sent: usize,
    },
}

impl Call {
    pub fn new(pair: u32) -> Self {
        let (inbound, outbound) = (Inbound::numbered(pair), Outbound::numbered(pair | 1));
        Self { inbound, outbound, stage: Stage::Asking(Vec::new()) }
    }

    /// Says whether the guest still wants the answer.
    pub fn on_event(&mut self, id: u32, event: Event, wire: &mut Wire) -> Result<bool> {
        match event {
            Event::Data(bytes) if self.inbound.is(id) => {
                self.inbound.accept(bytes.len())?;
                self.inbound.release(wire, bytes.len());
                match &mut self.stage {
                    Stage::Asking(call) if call.len() + bytes.len() <= MAX_CALL => {
                        call.extend(bytes)
                    }
                    stage => *stage = Stage::TooLarge,
                }
            }
            Event::End if self.inbound.is(id) => self.inbound.ended(),
            Event::Credit(len) if id == self.outbound.id => self.outbound.grant(len),
            Event::Reset if id == self.outbound.id => return Ok(false),
            _ => {}
        }
        Ok(true)
    }

    /// Takes the call as far as it can go, and says whether there is more to do.
    pub fn pump(&mut self, grant: &Grant, wire: &mut Wire) -> bool {
        while !self.inbound.is_open() {
            self.stage = match &mut self.stage {
                Stage::Asking(call) => {
                    Stage::Working(grant.begin(std::mem::take(call), &wire.link.waker()))
                }
                Stage::TooLarge => Stage::Answering { answer: TOO_LARGE.into(), sent: 0 },
                Stage::Working(pending) => match pending.poll() {
                    Some(answer) => Stage::Answering { answer, sent: 0 },
                    None => break,
                },
                Stage::Answering { answer, sent } => {
                    *sent += self.outbound.send(wire, &answer[*sent..]);
                    if *sent == answer.len() {
                        self.outbound.end(wire);
                    }
                    break;
                }
            };
        }
        self.outbound.is_open()
    }

    /// When it must be pumped again, even if nothing wakes its sandbox.
    pub fn deadline(&self) -> Option<Instant> {
        if let Stage::Working(pending) = &self.stage { pending.deadline() } else { None }
    }
}
