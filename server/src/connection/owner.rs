//! Which user is at the other end of a connection on loopback.
//!
//! The kernel is asked for that one socket by its addresses, as `sock_diag(7)` describes.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::OnceLock;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::geteuid;

const NLMSG_ERROR: u16 = 2;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;

/// Of `nlmsghdr` and `inet_diag_req_v2`.
const REQUEST_LEN: u32 = 16 + 56;

/// Where an answer has its type, and then the fields of `nlmsgerr` or of `inet_diag_msg`.
const TYPE: usize = 4;
const ERRNO: usize = 16;
const PORTS: usize = 20;
const UID: usize = 80;
const INODE: usize = 84;

/// The other end of a connection.
pub struct Peer {
    address: SocketAddr,
    server: SocketAddr,
    user: OnceLock<u32>,
}

impl Peer {
    pub fn new(address: SocketAddr, server: SocketAddr) -> Self {
        Self { address, server, user: OnceLock::new() }
    }

    /// Whether it is known to belong to the user that the server runs as.
    pub fn is_own_user(&self) -> bool {
        self.user() == Some(geteuid().as_raw())
    }

    /// Whose it is, if it is on this host and still open.
    pub fn user(&self) -> Option<u32> {
        let ask = || owner(self.address, self.server).ok().inspect(|&uid| _ = self.user.set(uid));
        self.user.get().copied().or_else(ask)
    }
}

/// Fails if the clients of the socket that listens at `address` could not be told apart.
pub fn check_support(address: SocketAddr) -> io::Result<()> {
    let nowhere = match address.ip().to_canonical() {
        IpAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let uid = owner(address, (nowhere, 0).into())?;
    // In a user namespace, all users from outside it seem to be this one.
    let unmapped = fs::read_to_string("/proc/sys/kernel/overflowuid");
    if unmapped.as_deref().unwrap_or("65534").trim() == uid.to_string()
        && !fs::read_to_string("/proc/self/uid_map")?.contains(&u32::MAX.to_string())
    {
        return Err(io::Error::other(format!(
            "every user outside this namespace has the id {uid}"
        )));
    }
    Ok(())
}

/// The user whose TCP socket is bound to `local` and connected to `remote`.
fn owner(local: SocketAddr, remote: SocketAddr) -> io::Result<u32> {
    let is_v4 = local.ip().to_canonical().is_ipv4();
    let family = if is_v4 { AddressFamily::INET } else { AddressFamily::INET6 };
    let ports = [local.port().to_be_bytes(), remote.port().to_be_bytes()].concat();
    let octets = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().into(),
    };
    let (sequence_and_sender, all_states, any_interface, no_cookie) =
        ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    let request = [
        &REQUEST_LEN.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &all_states,
        &ports,
        &octets(local),
        &octets(remote),
        &any_interface,
        &no_cookie,
    ];
    let (kind, protocol) = (SocketType::DGRAM, Some(netlink::SOCK_DIAG));
    let socket = net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)?;
    net::send(&socket, &request.concat(), SendFlags::empty())?;
    // The kernel has answered by the time that the request is sent.
    let mut answer = [0; INODE + 4];
    net::recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
    let word = |at: usize| [answer[at], answer[at + 1], answer[at + 2], answer[at + 3]];
    if answer[TYPE..][..2] == NLMSG_ERROR.to_ne_bytes() {
        return Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(word(ERRNO))));
    }
    // Failing an exact match the kernel offers a listener, and a closed socket passes for root's.
    if word(PORTS)[..] != ports || word(INODE) == [0; 4] {
        return Err(ErrorKind::NotConnected.into());
    }
    Ok(u32::from_ne_bytes(word(UID)))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_a_socket_that_is_open_has_an_owner() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        check_support(server).unwrap();
        let client = TcpStream::connect(server).unwrap();
        let (_accepted, address) = listener.accept().unwrap();
        assert!(Peer::new(address, server).is_own_user());
        assert!(!Peer::new(server, (address.ip(), server.port()).into()).is_own_user());
        drop(client);
        assert!(owner(address, server).is_err());
    }
}
