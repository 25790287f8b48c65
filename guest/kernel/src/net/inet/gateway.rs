//! What no socket of the guest's takes. It is refused, unless there is a gateway that takes it.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use linux_raw_sys::net::{SO_DONTROUTE, SOL_SOCKET};

use super::address::Route;
use super::connection::{Connection, Phase};
use super::tcp::Tcp;
use super::udp;
use crate::net::{Envelope, Network, Socket};
use crate::prelude::*;
use crate::vfs::File;

/// The port of DNS, which is all that UDP can reach outside.
pub const DNS: u16 = 53;

/// What the guest is called while it can reach outside. `getaddrinfo` may leave out a family of
/// which a machine has no address but loopback's, so there is one of each.
pub const OUTER_ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1)),
];

/// Its methods are called inside a program's `connect` or `send`.
pub trait Gateway {
    /// Whether it takes what is sent to addresses that are not the guest's, and DNS.
    fn leads_outside(&self) -> bool;

    fn take_connection(&self, stray: Stray);

    /// Takes a query for any server at all, since an image's `resolv.conf` may name any.
    fn take_query(&self, query: Query);
}

frame::global! {
    static GATEWAY: RefCell<Option<Rc<dyn Gateway>>> = RefCell::default();
}

pub fn set_gateway(gateway: Option<Rc<dyn Gateway>>) {
    GATEWAY.replace(gateway);
}

pub fn has_gateway() -> bool {
    GATEWAY.borrow().is_some()
}

pub fn leads_outside() -> bool {
    GATEWAY.borrow().as_ref().is_some_and(|gateway| gateway.leads_outside())
}

/// Whether `ip` is an address of the guest's.
pub fn is_own(ip: IpAddr) -> bool {
    ip.is_loopback() || OUTER_ADDRESSES.contains(&ip) && leads_outside()
}

/// A datagram for a DNS server.
pub struct Query {
    pub bytes: Vec<u8>,
    route: Route,
}

impl Query {
    /// Says whether there was a gateway to take it.
    pub(super) fn offer(bytes: &[u8], route: Route) -> bool {
        // No query is longer, and so none that waits takes more.
        const MAX_LENGTH: usize = 512;
        let gateway = GATEWAY.borrow().clone();
        let gateway = gateway.filter(|it| route.remote.port() == DNS && it.leads_outside());
        let bytes = bytes[..bytes.len().min(MAX_LENGTH)].to_vec();
        gateway.map(|gateway| gateway.take_query(Self { bytes, route })).is_some()
    }

    /// Answers as the server that was asked.
    pub fn reply(&self, bytes: &[u8]) {
        udp::deliver(&Network::default(), bytes, self.route.reversed(), Envelope::default());
    }
}

/// The server's end of a connection whose client is still waiting. Dropping it refuses the client.
pub struct Stray(Rc<Connection>);

impl Stray {
    pub(super) fn offer(connection: Connection) {
        // This end has its client's options.
        let stays_here = connection.near.options.is_on(SOL_SOCKET, SO_DONTROUTE)
            || !connection.near.network.is_first();
        let (stray, gateway) = (Self(Rc::new(connection)), GATEWAY.borrow().clone());
        if let Some(gateway) = gateway.filter(|_| !stays_here) {
            gateway.take_connection(stray);
        }
    }

    /// What its client has asked for.
    pub fn address(&self) -> SocketAddr {
        self.0.route.local
    }

    /// Whether its client has not given up.
    pub fn is_waiting(&self) -> bool {
        self.0.phase() == Phase::Waiting
    }

    /// Gives the server's socket, unless the client has given up.
    pub fn accept(self, flags: u32) -> Option<Rc<File>> {
        self.is_waiting().then(|| {
            self.0.establish();
            Socket::file(Rc::new(Tcp::accepted(self.0.clone(), None)), flags)
        })
    }

    /// Makes the client's `connect` fail with `errno`.
    pub fn refuse(&self, errno: Errno) {
        if self.is_waiting() {
            self.0.refuse(errno);
        }
    }
}

impl Drop for Stray {
    fn drop(&mut self) {
        self.refuse(ECONNREFUSED);
    }
}
