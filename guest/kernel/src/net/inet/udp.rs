//! A UDP socket.

use core::net::SocketAddr;

use linux_raw_sys::net::*;

use super::address::{self, Route};
use super::gateway::Query;
use super::ports::{Binding, Port};
use crate::io::{ByteQueue, Sink, Source};
use crate::net::endpoint::{Endpoint, Sides};
use crate::net::inbox::Message;
use crate::net::{Envelope, Network, Protocol, Received, family_of};
use crate::prelude::*;

/// The longest payloads that the headers of IPv4 and IPv6 can describe.
const MAX_OVER_V4: usize = 65_507;
const MAX_OVER_V6: usize = 65_527;

/// A UDP socket.
pub struct Udp {
    port: Port,
    /// A datagram that `MSG_MORE` has left open, and its way.
    unfinished: Cell<Option<(ByteQueue, Route)>>,
}

impl Udp {
    pub fn new(endpoint: Rc<Endpoint>) -> Self {
        Self { port: Port::new(endpoint, None), unfinished: Cell::new(None) }
    }

    /// The way to the peer, if there is one.
    fn route(&self) -> Option<Route> {
        self.port.binding()?.route.get()
    }

    /// Unlike TCP, UDP lets an IPv6 socket be given a plain IPv4 address.
    fn parse(&self, address: &[u8]) -> Result<SocketAddr> {
        address::parse(
            if family_of(address)? == AF_INET { AF_INET } else { self.endpoint().class.family },
            address,
        )
    }

    fn route_for(&self, envelope: &Envelope) -> Result<Route> {
        let mut route = if envelope.address.is_empty() {
            self.route().ok_or(EDESTADDRREQ)?
        } else {
            let remote = self.parse(&envelope.address)?;
            ensure(remote.port() != 0, EINVAL)?;
            self.port.route_to(remote)?
        };
        if let Some(source) = envelope.source.filter(|source| !source.is_unspecified()) {
            ensure(
                self.endpoint().network.owns(source) && source.is_ipv4() == route.remote.is_ipv4(),
                EINVAL,
            )?;
            route.local.set_ip(source);
        }
        Ok(route)
    }

    fn transmit(&self, bytes: &[u8], route: Route, asked: &Envelope) {
        let (level, hops, class, errors) = if route.remote.is_ipv4() {
            (SOL_IP, IP_TTL, IP_TOS, IP_RECVERR)
        } else {
            (SOL_IPV6, IPV6_UNICAST_HOPS, IPV6_TCLASS, IPV6_RECVERR)
        };
        let options = &self.endpoint().options;
        let header = Envelope {
            hop_limit: asked.hop_limit.or(Some(options.number(level, hops) as u8)),
            traffic_class: asked.traffic_class.or(Some(options.number(level, class) as u8)),
            ..Envelope::default()
        };
        let network = &self.endpoint().network;
        let is_taken = deliver(network, bytes, route, header)
            || network.is_first() && Query::offer(bytes, route);
        if !is_taken && (self.route() == Some(route) || options.is_on(level, errors)) {
            self.endpoint().fail(ECONNREFUSED);
        }
    }
}

/// Says whether a socket is at the end of `route`. If that is full, the datagram is dropped, and
/// nobody is told.
pub(super) fn deliver(network: &Network, bytes: &[u8], route: Route, header: Envelope) -> bool {
    network.count_packet(bytes.len());
    let Some(binding) = Binding::find(network, SOL_UDP, route.reversed(), |_| true) else {
        return false;
    };
    let receiver = &binding.endpoint;
    if receiver.inbox.borrow().room(receiver.options.receive_buffer()) > 0 {
        let envelope = Envelope {
            address: address::encode(receiver.class.family, route.local),
            destination: Some(route.remote.ip()),
            arrival: receiver.timestamp(),
            ..header
        };
        receiver.deliver(Message::new(bytes, envelope));
    }
    true
}

impl Protocol for Udp {
    fn endpoint(&self) -> &Rc<Endpoint> {
        &self.port.endpoint
    }

    fn bind(&self, address: &[u8]) -> Result {
        self.port.bind(address)
    }

    fn connect(&self, address: &[u8]) -> Result {
        let route = (family_of(address)? != AF_UNSPEC)
            .then(|| self.port.route_to(self.parse(address)?))
            .transpose()?;
        self.port.binding().inspect(|binding| binding.route.set(route));
        if route.is_none() {
            self.port.release_if_implicit();
        }
        Ok(())
    }

    fn name(&self) -> Vec<u8> {
        self.port.encode(self.route().map_or_else(|| self.port.address(), |route| route.local))
    }

    fn peer_name(&self) -> Result<Vec<u8>> {
        let route = self.route().filter(|route| route.remote.port() != 0);
        route.map(|route| self.port.encode(route.remote)).ok_or(ENOTCONN)
    }

    fn send(&self, source: &mut dyn Source, envelope: &mut Envelope, flags: u32) -> Result<usize> {
        ensure(flags & MSG_OOB == 0, EOPNOTSUPP)?;
        let (mut bytes, route) = match self.unfinished.take() {
            Some(unfinished) => unfinished,
            None => (ByteQueue::default(), self.route_for(envelope)?),
        };
        let most = if route.remote.is_ipv4() { MAX_OVER_V4 } else { MAX_OVER_V6 };
        ensure(bytes.len() + source.remaining() <= most, EMSGSIZE)?;
        self.endpoint().take_error()?;
        ensure(!self.endpoint().is_shut(Sides::SEND), EPIPE)?;
        let count = bytes.fill_from(source, most)?;
        if flags & MSG_MORE != 0 {
            self.unfinished.set(Some((bytes, route)));
        } else {
            self.transmit(bytes.as_slice(), route, envelope);
        }
        Ok(count)
    }

    fn receive(&self, sink: &mut dyn Sink, flags: u32) -> Result<Received> {
        self.endpoint().receive(sink, flags & !MSG_OOB)
    }

    fn shutdown(&self, sides: Sides) -> Result {
        // It takes effect even though it fails, which programs use to wake a thread that receives.
        self.endpoint().shut_down(sides);
        ensure(self.route().is_some(), ENOTCONN)
    }
}
