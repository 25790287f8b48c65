//! Lets programs reach ports of the host's loopback as if they were the guest's.
//!
//! Only a connection for which no program listens goes there. It is a tunnel through the host's
//! proxy, which decides on it as on any other, and its client waits for that answer.

use core::net::{IpAddr, SocketAddr};

use abi::packet::Kind;

use super::ports::relay;
use crate::channel::stream::{Pair, offer_pair};
use crate::net::{Stray, catch_strays};
use crate::prelude::*;
use crate::sched;

pub fn start(proxy: u16, addresses: Vec<(IpAddr, Option<u16>)>) {
    catch_strays(Some(Rc::new(move |stray: Stray| {
        let wanted = stray.address();
        let covers = |&(ip, port): &(IpAddr, Option<u16>)| {
            ip == wanted.ip() && port.is_none_or(|port| port == wanted.port())
        };
        if addresses.iter().any(covers) {
            sched::spawn_service(carry(stray, proxy));
        }
    })));
}

pub fn stop() {
    catch_strays(None);
}

async fn carry(stray: Stray, proxy: u16) {
    let pair = offer_pair(Kind::Connection, &proxy.to_le_bytes());
    if open_tunnel(&pair, stray.address()).await.is_ok()
        && let Some(file) = stray.accept(O_NONBLOCK)
    {
        relay(file, pair).await;
    }
}

async fn open_tunnel((from_host, to_host): &Pair, to: SocketAddr) -> Result {
    to_host.send_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n\r\n").as_bytes()).await?;
    let mut head = Vec::new();
    // Byte by byte, since what follows it is the client's.
    while !head.ends_with(b"\r\n\r\n") {
        let keep = |byte: &[u8]| {
            head.extend(byte);
            Ok(byte.len())
        };
        from_host.feed(1, keep).await?;
    }
    ensure(head.starts_with(b"HTTP/1.1 200 "), ECONNREFUSED)
}
