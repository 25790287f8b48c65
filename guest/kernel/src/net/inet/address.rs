//! IP addresses as programs pass them, and which of them can be reached.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNSPEC};

use super::gateway::OUTER_ADDRESSES;
use crate::net::{Network, family_of, leading};
use crate::prelude::*;

const SHORT: usize = 16;
const LONG: usize = 28;

/// A `struct sockaddr_in6` may lack its last field, the scope.
const LONG_WITHOUT_SCOPE: usize = 24;

/// The two ends of a conversation, as one of them sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Route {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Route {
    /// The way from a socket that is bound to `local` to `remote`, where a wildcard means this
    /// machine. It must lead to an address of the guest's, unless it `may_leave`.
    pub fn between(
        network: &Network,
        mut local: SocketAddr,
        mut remote: SocketAddr,
        may_leave: bool,
    ) -> Result<Self> {
        let is_own = |ip| network.owns(ip);
        if remote.ip().is_unspecified() {
            remote.set_ip(if is_own(local.ip()) { local.ip() } else { localhost(remote) });
        }
        let ip = remote.ip();
        let is_for_one = !ip.is_multicast() && ip != Ipv4Addr::BROADCAST;
        ensure(is_own(ip) || may_leave && is_for_one && !local.ip().is_loopback(), ENETUNREACH)?;
        if !is_own(local.ip()) {
            let outer = OUTER_ADDRESSES[usize::from(ip.is_ipv6())];
            local.set_ip(if ip.is_loopback() { localhost(remote) } else { outer });
        }
        ensure(local.is_ipv4() == remote.is_ipv4(), ENETUNREACH).map(|()| Self { local, remote })
    }

    pub fn reversed(self) -> Self {
        Self { local: self.remote, remote: self.local }
    }
}

/// Reads a `struct sockaddr_in` or `struct sockaddr_in6`, whichever `family` calls for.
pub fn parse(family: u32, address: &[u8]) -> Result<SocketAddr> {
    ensure(address.len() >= if family == AF_INET { SHORT } else { LONG_WITHOUT_SCOPE }, EINVAL)?;
    let given = family_of(address)?;
    ensure(given == family || (given, family) == (AF_UNSPEC, AF_INET), EAFNOSUPPORT)?;
    let ip = match family {
        AF_INET => IpAddr::from(leading::<[u8; 4]>(&address[4..])?),
        _ => IpAddr::from(leading::<[u8; 16]>(&address[8..])?).to_canonical(),
    };
    Ok(SocketAddr::new(ip, u16::from_be_bytes([address[2], address[3]])))
}

/// Writes `address` as a socket of `family` shows it.
pub fn encode(family: u32, address: SocketAddr) -> Vec<u8> {
    let mut bytes = [(family as u16).to_ne_bytes(), address.port().to_be_bytes()].concat();
    match address.ip() {
        IpAddr::V4(ip) if family == AF_INET => bytes.extend(ip.octets()),
        ip => bytes.extend([0; 4].into_iter().chain(as_v6(ip).octets())),
    }
    bytes.resize(if family == AF_INET { SHORT } else { LONG }, 0);
    bytes
}

pub fn as_v6(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

/// Any address and any port.
pub fn wildcard(family: u32) -> SocketAddr {
    SocketAddr::new(
        if family == AF_INET6 {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        },
        0,
    )
}

fn localhost(like: SocketAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}
