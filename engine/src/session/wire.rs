//! Turns requests into packets, and the guest's packets into checked events.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use abi::message::{self, MAX_REPLY, MAX_REQUEST, Notice, Reply, Request, Status};
use abi::packet::{FIRST_HOST_PAIR, INITIAL_CREDIT, Kind, MAX_PAYLOAD};
use thawbox_vm::{Packet, Wait};

use super::pairs::Pairs;
use crate::link::Link;
use crate::{Connection, Error, Result};

/// The highest of Linux's signal numbers.
const LAST_SIGNAL: u8 = 64;

/// How soon a backlog that leaves streams no room is looked at again.
const LOOK_AGAIN: Duration = Duration::from_millis(1);

/// The number of the requests around a snapshot. No other request has it, a view's included.
pub const RESERVED_ID: u32 = FIRST_HOST_PAIR - 1;

/// What the guest has said about a stream or a request.
pub enum Event {
    Data(Vec<u8>),
    Credit(u32),
    End,
    Reset,
    Reply(Reply),
    Notice(Notice),
    Call,
    Connection { port: u16 },
}

/// A conversation with one guest. Its [`Pairs`] are served on the way, and never shown.
pub struct Wire<L: ?Sized = dyn Link> {
    pub(super) received: VecDeque<Packet>,
    /// The first parts of a long message.
    partial: Vec<u8>,
    last_id: u32,
    /// Most guests never need any.
    pairs: Option<Box<Pairs>>,
    /// The guest has crashed or was cut short, so its VM must never serve another sandbox.
    pub is_spoilt: bool,
    pub link: L,
}

impl<L> Wire<L> {
    pub fn new(link: L) -> Self {
        let (received, partial) = Default::default();
        Self { received, partial, last_id: 0, pairs: None, is_spoilt: false, link }
    }
}

impl<L: Link + ?Sized> Wire<L> {
    pub fn send(&mut self, kind: Kind, id: u32, payload: &[u8]) {
        self.link.send(Packet { kind, id, payload: payload.into() });
    }

    /// The first parts of a message are no event yet.
    pub(super) fn decode(&mut self, packet: Packet) -> Result<Option<(u32, Event)>> {
        let Packet { kind, id, payload } = packet;
        if matches!(kind, Kind::Part | Kind::Reply | Kind::Notice) {
            if self.partial.len() + payload.len() > MAX_REPLY {
                return Err(Error::protocol("sent a message that is too long"));
            }
            self.partial.extend(&payload);
        }
        let mut whole = || std::mem::take(&mut self.partial);
        let event = match kind {
            Kind::Part => return Ok(None),
            Kind::Data => Some(Event::Data(payload)),
            Kind::Credit => payload.try_into().ok().map(u32::from_le_bytes).map(Event::Credit),
            Kind::End => Some(Event::End),
            Kind::Reset => Some(Event::Reset),
            Kind::Reply => message::decode(&whole()).map(Event::Reply),
            Kind::Notice => message::decode(&whole()).filter(is_possible).map(Event::Notice),
            Kind::Call => Some(Event::Call),
            Kind::Connection => payload
                .try_into()
                .ok()
                .map(u16::from_le_bytes)
                .map(|port| Event::Connection { port }),
            Kind::Request => None,
        };
        let event = event.ok_or_else(|| Error::protocol("sent a malformed message"))?;
        Ok(Some((id, event)))
    }
}

impl Wire {
    /// A number for a stream or a request, so that what comes late for an old one is not mistaken.
    pub fn new_id(&mut self) -> u32 {
        self.last_id = self.link.claim_id().unwrap_or(self.last_id % (RESERVED_ID - 1) + 1);
        self.last_id
    }

    /// Sends a request, and returns the number that its reply will have.
    pub fn request(&mut self, request: &Request) -> Result<u32> {
        let id = self.new_id();
        self.request_as(id, request).map(|()| id)
    }

    /// The same, with a [number](Self::new_id) that has been taken for it.
    pub fn request_as(&mut self, id: u32, request: &Request) -> Result<()> {
        let bytes = message::encode(request);
        if bytes.len() > MAX_REQUEST {
            return Err(Error::InvalidInput(format!(
                "the arguments, environment and code exceed {} MiB; \
                 pass long text through standard input or a file",
                MAX_REQUEST >> 20
            )));
        }
        let mut parts = bytes.chunks(MAX_PAYLOAD).peekable();
        while let Some(part) = parts.next() {
            self.send(if parts.peek().is_some() { Kind::Part } else { Kind::Request }, id, part);
        }
        Ok(())
    }

    /// Runs the guest for a while, unless there are events still to be taken.
    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        if !self.received.is_empty() {
            return Ok(());
        }
        let theirs = self.pairs.is_some().then(|| self.with_pairs(Pairs::pump)).flatten();
        let until = wait.until.into_iter().chain(theirs).min();
        self.link.exchange(Wait { until, ..wait }, &mut self.received)
    }

    /// When to look again, if the backlog leaves streams no room: it can shrink without clearing.
    pub fn when_clear(&self) -> Option<Instant> {
        (self.link.backlog() >= INITIAL_CREDIT as usize).then(|| Instant::now() + LOOK_AGAIN)
    }

    pub(super) fn pairs(&mut self) -> &mut Pairs {
        self.pairs.get_or_insert_default()
    }

    /// Starts the host's side of a connection that it is about to ask for.
    pub fn dial(&mut self) -> (u32, Connection) {
        let (connection, state) = Connection::new(self.link.waker());
        (self.pairs().dial(state), connection)
    }

    /// The next packet that has arrived.
    pub fn packet(&mut self) -> Result<Option<Packet>> {
        while let Some(packet) = self.received.pop_front() {
            if packet.id < FIRST_HOST_PAIR {
                return Ok(Some(packet));
            }
            if let Some((id, event)) = self.decode(packet)? {
                self.with_pairs(|pairs, wire| pairs.on_event(id, event, wire))?;
            }
        }
        Ok(None)
    }

    /// The next event that has arrived, with the number of its stream or request.
    pub fn event(&mut self) -> Result<Option<(u32, Event)>> {
        while let Some(packet) = self.packet()? {
            if let Some(event) = self.decode(packet)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn with_pairs<T>(&mut self, work: impl FnOnce(&mut Pairs, &mut Self) -> T) -> T {
        let mut pairs = self.pairs.take().unwrap_or_default();
        let result = work(&mut pairs, self);
        self.pairs = Some(pairs);
        result
    }
}

fn is_possible(notice: &Notice) -> bool {
    match *notice {
        Notice::Exited { status: Status::Signal(signal), .. }
        | Notice::Lingering { status: Status::Signal(signal) } => {
            (1..=LAST_SIGNAL).contains(&signal)
        }
        _ => true,
    }
}
