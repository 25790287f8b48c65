//! Turns requests into packets, and the guest's packets into checked events.

use std::collections::VecDeque;
use std::time::Duration;

use abi::message::{self, MAX_REPLY, MAX_REQUEST, Notice, Reply, Request, Status};
use abi::packet::{Kind, MAX_PAYLOAD};

use crate::link::{Packet, Wait, thread_cpu_time};
use crate::pool::Held;
use crate::{Error, Result};

/// The highest of Linux's signal numbers.
const LAST_SIGNAL: u8 = 64;

/// What the guest has said about a stream or a request.
pub enum Event {
    Data(Vec<u8>),
    Credit(u32),
    End,
    Reset,
    Reply(Reply),
    Notice(Notice),
}

/// A conversation with one guest.
pub struct Wire {
    pub link: Held,
    received: VecDeque<Packet>,
    /// The first parts of a long message.
    partial: Vec<u8>,
    last_id: u32,
}

impl Wire {
    pub fn new(link: Held) -> Self {
        Self { link, received: VecDeque::new(), partial: Vec::new(), last_id: 0 }
    }

    /// A number for a stream or a request, so that what comes late for an old one is not mistaken.
    pub fn new_id(&mut self) -> u32 {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.last_id
    }

    pub fn send(&mut self, kind: Kind, id: u32, payload: &[u8]) {
        self.link.send(Packet { kind, id, payload: payload.into() });
    }

    /// Sends a request, and returns the number that its reply will have.
    pub fn request(&mut self, request: &Request) -> Result<u32> {
        let bytes = message::encode(request);
        if bytes.len() > MAX_REQUEST {
            return Err(Error::InvalidInput(format!(
                "the arguments, environment and code exceed {} MiB; \
                 pass long text through standard input or a file",
                MAX_REQUEST >> 20
            )));
        }
        let id = self.new_id();
        let mut parts = bytes.chunks(MAX_PAYLOAD).peekable();
        while let Some(part) = parts.next() {
            self.send(if parts.peek().is_some() { Kind::Part } else { Kind::Request }, id, part);
        }
        Ok(id)
    }

    /// Runs the guest for a while, unless there are events still to be taken.
    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        if self.received.is_empty() { self.link.exchange(wait, &mut self.received) } else { Ok(()) }
    }

    /// A clock of the CPU time that the guest costs the host, while one thread does nothing but
    /// converse with it. Dealing with its packets counts, or a flood of them would be free.
    pub fn cpu_time(&mut self) -> Duration {
        let elsewhere = self.link.local().is_none().then(|| self.link.cpu_time());
        thread_cpu_time() + elsewhere.unwrap_or_default()
    }

    /// The next event that has arrived, with the number of its stream or request.
    pub fn event(&mut self) -> Result<Option<(u32, Event)>> {
        let malformed = || Error::protocol("sent a malformed message");
        while let Some(Packet { kind, id, payload }) = self.received.pop_front() {
            if matches!(kind, Kind::Part | Kind::Reply | Kind::Notice) {
                if self.partial.len() + payload.len() > MAX_REPLY {
                    return Err(Error::protocol("sent a message that is too long"));
                }
                self.partial.extend(&payload);
            }
            let mut whole = || std::mem::take(&mut self.partial);
            let event = match kind {
                Kind::Part => continue,
                Kind::Data => Some(Event::Data(payload)),
                Kind::Credit => payload.try_into().ok().map(u32::from_le_bytes).map(Event::Credit),
                Kind::End => Some(Event::End),
                Kind::Reset => Some(Event::Reset),
                Kind::Reply => message::decode(&whole()).map(Event::Reply),
                Kind::Notice => message::decode(&whole()).filter(is_possible).map(Event::Notice),
                Kind::Request => None,
            };
            return Ok(Some((id, event.ok_or_else(malformed)?)));
        }
        Ok(None)
    }
}

fn is_possible(notice: &Notice) -> bool {
    match *notice {
        Notice::Exited { status: Status::Signal(signal), .. } => {
            (1..=LAST_SIGNAL).contains(&signal)
        }
        _ => true,
    }
}
