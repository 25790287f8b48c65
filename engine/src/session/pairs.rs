//! A guest's calls to tools, and its connections. They go on whatever else its sandbox is doing.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use abi::message::{self, Request};
use abi::packet::{FIRST_GUEST_PAIR, FIRST_HOST_PAIR, Kind, MAX_CALLS};

use super::relay::Relay;
use super::tool_call::Call;
use super::wire::{Event, Wire};
use crate::connection::State;
use crate::ports::Publication;
use crate::tools::Grant;
use crate::{Connection, Error, Result, Tools};

/// The most connections that a guest can have to the host's services. Further ones are closed.
const MAX_SERVED: usize = 64;

/// What is open, by the first number of each pair of streams.
#[derive(Default)]
pub(super) struct Pairs {
    grant: Option<Arc<Grant>>,
    /// The ports on which the guest listens for the host.
    pub ports: Vec<u16>,
    calls: BTreeMap<u32, Call>,
    relays: BTreeMap<u32, Relay>,
    pub published: Vec<Publication>,
    /// The last pair that the host has opened.
    last_pair: u32,
    /// Each thread that serves a connection holds a further reference.
    serving: Arc<()>,
}

impl Pairs {
    pub fn set_grant(&mut self, grant: Arc<Grant>) {
        self.grant = Some(grant);
    }

    /// Starts the host's side of a connection that it is about to ask for.
    pub fn dial(&mut self, state: Arc<Mutex<State>>) -> u32 {
        loop {
            self.last_pair = FIRST_HOST_PAIR + (self.last_pair + 2) % FIRST_HOST_PAIR;
            if let Entry::Vacant(place) = self.relays.entry(self.last_pair) {
                place.insert(Relay::new(self.last_pair, state));
                return self.last_pair;
            }
        }
    }

    pub fn on_event(&mut self, id: u32, event: Event, wire: &mut Wire) -> Result<()> {
        let pair = id & !1;
        if let Event::Call | Event::Connection { .. } = event {
            return self.open(id, &event, wire);
        } else if let Some(relay) = self.relays.get_mut(&pair) {
            relay.on_event(id, event)?;
        } else if let Some(call) = self.calls.get_mut(&pair)
            && !call.on_event(id, event, wire)?
        {
            self.calls.remove(&pair);
        }
        Ok(())
    }

    /// Sends what there is to send, and returns when it needs another look.
    pub fn pump(&mut self, wire: &mut Wire) -> Option<Instant> {
        self.connect_arrivals(wire);
        self.relays.retain(|_, relay| relay.pump(wire));
        if !self.calls.is_empty() {
            let grant = self.grant.get_or_insert_with(|| Arc::new(Tools::default().grant()));
            self.calls.retain(|_, call| call.pump(grant, wire));
        }
        self.calls.values().filter_map(Call::deadline).chain(wire.when_clear()).min()
    }

    fn connect_arrivals(&mut self, wire: &mut Wire) {
        for index in 0..self.published.len() {
            let port = self.published[index].mapping.guest;
            for state in self.published[index].take_arrivals() {
                // With the pair's number, the reply goes to the relay. A refusal ends the streams.
                let pair = self.dial(state);
                wire.send(Kind::Request, pair, &message::encode(&Request::Connect { port, pair }));
            }
        }
    }

    fn open(&mut self, pair: u32, event: &Event, wire: &mut Wire) -> Result<()> {
        let is_used = self.calls.contains_key(&pair) || self.relays.contains_key(&pair);
        if pair < FIRST_GUEST_PAIR || pair & 1 != 0 || is_used {
            return Err(Error::protocol("opened streams with a wrong number"));
        }
        match *event {
            Event::Connection { port } => self.serve(pair, port, wire),
            _ if self.calls.len() < MAX_CALLS => drop(self.calls.insert(pair, Call::new(pair))),
            _ => return Err(Error::protocol("made too many calls at once")),
        }
        Ok(())
    }

    fn serve(&mut self, pair: u32, port: u16, wire: &mut Wire) {
        // A thread can outlast its streams, and what it wrote can outlast the thread.
        let has_room = Arc::strong_count(&self.serving) <= MAX_SERVED
            && self.relays.range(FIRST_GUEST_PAIR..).count() < MAX_SERVED;
        let (connection, state) = Connection::new(wire.link.waker());
        let mut relay = Relay::new(pair, state);
        match self.grant.clone().filter(|_| has_room && self.ports.contains(&port)) {
            Some(grant) => {
                let serving = self.serving.clone();
                // Without a thread, the connection closes.
                let _ = thread::Builder::new().name("thawbox-service".into()).spawn(move || {
                    grant.serve(port, connection);
                    drop(serving);
                });
            }
            None => drop(connection),
        }
        if relay.pump(wire) {
            self.relays.insert(pair, relay);
        }
    }
}
