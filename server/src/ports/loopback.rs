//! Keeps the names below `localhost` from leading to another user's program.
//!
//! Such a name stands for both `::1` and `127.0.0.1`, and a server listens on only one of those.
//! Whoever listened on the other, with the same port, would get the clients and their tokens.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::TcpSocket;

/// Holds the loopback address on which a server at `address` does not listen. Clients are refused
/// there, and go on to the right one.
pub fn reserve_other(address: SocketAddr) -> io::Result<Option<TcpSocket>> {
    let (socket, ip) = match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::LOCALHOST | Ipv4Addr::UNSPECIFIED) => {
            (TcpSocket::new_v6(), IpAddr::from(Ipv6Addr::LOCALHOST))
        }
        IpAddr::V6(Ipv6Addr::LOCALHOST) => (TcpSocket::new_v4(), Ipv4Addr::LOCALHOST.into()),
        _ => return Ok(None),
    };
    let other = SocketAddr::new(ip, address.port());
    let reserved = socket.and_then(|socket| {
        // Old connections must not stand in its way, but it must stand in that of any later socket.
        socket.set_reuseaddr(true)?;
        socket.bind(other)?;
        socket.set_reuseaddr(false).and(Ok(socket))
    });
    match reserved {
        Err(cause) if cause.kind() == ErrorKind::AddrInUse => Err(io::Error::new(
            cause.kind(),
            format!("another program has {other}, to which `localhost` leads too"),
        )),
        // The host has no such address.
        reserved => Ok(reserved.ok()),
    }
}
