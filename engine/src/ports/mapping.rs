//! Which address of the host leads to which port of a guest.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::str::FromStr;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::error::remedy_for;
use crate::{Error, Result};

/// How many clients wait to be accepted.
const BACKLOG: i32 = 1024;

/// How long a client is silent before the host asks whether it is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// A TCP address of the host, and the port of a guest that it leads to.
///
/// As text it is `[ADDRESS:]HOSTPORT:GUESTPORT`, with an IPv6 address in brackets:
///
/// ```
/// use thawbox::PortMapping;
///
/// assert_eq!("8080:80".parse(), Ok(PortMapping::new(8080, 80)));
/// assert_eq!(PortMapping::new(8080, 80).to_string(), "127.0.0.1:8080:80");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortMapping {
    /// Where the host listens. With the port 0, it picks a free one.
    pub host: SocketAddr,
    /// The port on the guest's loopback.
    pub guest: u16,
}

impl PortMapping {
    /// A mapping from a port of the host's `127.0.0.1`.
    pub fn new(host: u16, guest: u16) -> Self {
        Self { host: (Ipv4Addr::LOCALHOST, host).into(), guest }
    }

    /// Opens the host's side, as a socket that does not block.
    pub fn listen(&self) -> Result<TcpListener> {
        if self.guest == 0 {
            return Err(Error::InvalidInput(NO_GUEST_PORT.into()));
        }
        listen(self.host).map_err(|cause| {
            let remedy = match cause.kind() {
                ErrorKind::AddrInUse => "; choose another port of the host, or 0 for a free one",
                ErrorKind::PermissionDenied => "; choose a port of the host above 1023",
                ErrorKind::AddrNotAvailable => "; name an address of this host, or leave it out",
                _ => remedy_for(&cause),
            };
            Error::InvalidInput(format!("cannot listen on {}: {cause}{remedy}", self.host))
        })
    }
}

/// The sockets that it accepts inherit its options.
fn listen(mut address: SocketAddr) -> io::Result<TcpListener> {
    address.set_ip(address.ip().to_canonical());
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    if address.is_ipv6() {
        // Otherwise `[::]` would open IPv4 too, or not, by a setting of the host's.
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

const USAGE: &str = "write [ADDRESS:]HOSTPORT:GUESTPORT, such as 8080:80, 0.0.0.0:8080:80 or \
                     [::1]:8080:80; each is one TCP port, up to 65535";
const NO_GUEST_PORT: &str = "the guest's port cannot be 0; only the host's can, to pick a free one";

impl FromStr for PortMapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let port = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+')).ok_or(USAGE);
        let (host, guest) = text.rsplit_once(':').ok_or(USAGE)?;
        let host = match host.strip_prefix("localhost:").unwrap_or(host) {
            whole if whole.contains(':') => whole.parse().map_err(|_| USAGE)?,
            number => (IpAddr::from(Ipv4Addr::LOCALHOST), port(number)?).into(),
        };
        Some(Self { host, guest: port(guest)? }).filter(|it| it.guest != 0).ok_or(NO_GUEST_PORT)
    }
}

impl fmt::Display for PortMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.guest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_is_read_as_it_is_written() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let ip = match random.bool() {
                true => IpAddr::from(random.u32(..).to_be_bytes()),
                false => IpAddr::from((random.u128(..) >> random.u8(..128)).to_be_bytes()),
            };
            let mapping = PortMapping { host: (ip, random.u16(..)).into(), guest: random.u16(1..) };
            assert_eq!(mapping.to_string().parse(), Ok(mapping));
        }
        assert_eq!("localhost:0:80".parse(), Ok(PortMapping::new(0, 80)));
    }

    #[test]
    fn nothing_doubtful_opens_a_port() {
        let wrong = "80 :80 80: :80:80 ::1:80:80 [::1]:80 1.2.3.4:80 1.2.3.4::80 a.test:80:80 \
                     65536:80 80:65536 +80:80 -1:80 80:80/udp 80-81:80-81 80:0 0:80:80";
        for text in wrong.split(' ').chain([""]) {
            assert!(text.parse::<PortMapping>().is_err(), "{text}");
        }
    }
}
