//! Sockets: Unix ones, TCP and UDP on loopback, and enough netlink to list the one interface.
//!
//! There are no packets. A sender puts its bytes straight into the inbox of the receiver's
//! endpoint, and a [`Protocol`] only decides which endpoint that is and what can go wrong.
//!
//! No method of a protocol waits or needs a thread. So a task of the kernel can [`open`] a socket,
//! dial or serve a port on the host's behalf, and be to programs like any other peer.

mod control;
mod endpoint;
mod inbox;
mod inet;
mod interface;
mod netlink;
mod network;
mod options;
mod socket;
mod transfer;
mod unix;

pub use control::Envelope;
pub use endpoint::Sides;
pub use inbox::Received;
pub use inet::{
    EPHEMERAL, FIRST_UNPRIVILEGED, Gateway, Query, Stray, as_v6, encode as encode_inet_address,
    has_gateway, is_own, parse as parse_inet_address, set_gateway,
};
use linux_raw_sys::net::*;
use linux_raw_sys::netlink::NETLINK_SOCK_DIAG;
pub use network::Network;
pub use socket::{Protocol, Socket};
pub use unix::SocketName;

use crate::prelude::*;
use crate::vfs::File;

/// The longest queue of connections that `listen` grants.
pub const MAX_BACKLOG: usize = 4096;

/// What `socket` was asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Class {
    pub family: u32,
    pub kind: u32,
    pub protocol: u32,
}

impl Class {
    fn is_inet(self) -> bool {
        matches!(self.family, AF_INET | AF_INET6)
    }

    fn is_tcp(self) -> bool {
        self.is_inet() && self.kind == SOCK_STREAM
    }

    /// Checks that such sockets exist, and fills in what was left to the kernel.
    fn settle(self) -> Result<Self> {
        const LAST_KIND: u32 = 10;
        ensure(self.family < AF_MAX, EAFNOSUPPORT)?;
        ensure(self.kind <= LAST_KIND, EINVAL)?;
        let (kind, protocol, alias) = match (self.family, self.kind) {
            (AF_UNIX, SOCK_STREAM | SOCK_DGRAM | SOCK_SEQPACKET) => (self.kind, 0, AF_UNIX),
            (AF_UNIX, SOCK_RAW) => (SOCK_DGRAM, 0, AF_UNIX),
            (AF_INET | AF_INET6, SOCK_STREAM) => (self.kind, SOL_TCP, SOL_TCP),
            (AF_INET | AF_INET6, SOCK_DGRAM) => (self.kind, SOL_UDP, SOL_UDP),
            (AF_INET | AF_INET6, SOCK_RAW) if self.protocol == 0 => return Err(EPROTONOSUPPORT),
            (AF_INET | AF_INET6, SOCK_RAW) => return Err(EPERM),
            (AF_NETLINK, SOCK_RAW | SOCK_DGRAM) if self.protocol == NETLINK_SOCK_DIAG => {
                return Ok(self);
            }
            (AF_NETLINK, SOCK_RAW | SOCK_DGRAM) => (self.kind, 0, 0),
            (AF_UNIX | AF_INET | AF_INET6 | AF_NETLINK, _) => return Err(ESOCKTNOSUPPORT),
            _ => return Err(EAFNOSUPPORT),
        };
        ensure([0, alias].contains(&self.protocol), EPROTONOSUPPORT)?;
        Ok(Self { kind, protocol, ..self })
    }
}

/// Makes a socket, as a file with the status flags of `flags`.
pub fn open(class: Class, flags: u32) -> Result<Rc<File>> {
    let endpoint = endpoint::Endpoint::new(class.settle()?);
    let protocol: Rc<dyn Protocol> = match (class.family, class.kind) {
        (AF_UNIX, _) => unix::Unix::new(endpoint),
        (AF_NETLINK, _) => Rc::new(netlink::Netlink::new(endpoint)),
        (_, SOCK_STREAM) => Rc::new(inet::Tcp::new(endpoint)),
        _ => Rc::new(inet::Udp::new(endpoint)),
    };
    Ok(Socket::file(protocol, flags))
}

/// Makes two sockets that are connected to each other.
pub fn pair(class: Class, flags: u32) -> Result<(Rc<File>, Rc<File>)> {
    let class = class.settle()?;
    ensure(class.family == AF_UNIX, EOPNOTSUPP)?;
    let [first, second] = unix::Unix::pair(class);
    Ok((Socket::file(first, flags), Socket::file(second, flags)))
}

/// The family of a `struct sockaddr`.
fn family_of(address: &[u8]) -> Result<u32> {
    leading::<u16>(address).map(u32::from)
}

/// The value that `bytes` start with.
fn leading<T: FromBytes>(bytes: &[u8]) -> Result<T> {
    T::read_from_prefix(bytes).map(|(value, _)| value).map_err(|_| EINVAL)
}

#[cfg(test)]
mod tests;
