//! Takes to the host's proxy what programs address to somebody who is not in the guest.
//!
//! That is a connection to a port of the host's loopback on which no program listens, or to
//! anywhere outside. It becomes a tunnel, on which the proxy decides as on any other, and its client
//! waits for that answer. A program that asks for a name gets an address that the [`resolver`] has
//! made up, and a tunnel to that address asks the proxy for the name.
//!
//! Nothing here enforces anything: a program could ask the proxy the same itself.

mod dns;
mod proxy;
mod resolver;

use core::net::{IpAddr, SocketAddr};

use self::proxy::Proxy;
use self::resolver::Resolver;
use super::ports::relay;
use crate::channel::stream::Incoming;
use crate::net::{self, Gateway, Query, Stray};
use crate::prelude::*;
use crate::sched;

struct Diversion {
    proxy: Proxy,
    /// The unspecified address stands for all that are not the guest's own.
    addresses: Vec<(IpAddr, Option<u16>)>,
    resolver: Rc<Resolver>,
}

pub fn start(port: u16, addresses: Vec<(IpAddr, Option<u16>)>) {
    if addresses.is_empty() {
        return stop();
    }
    let proxy = Proxy { port };
    net::set_gateway(Some(Rc::new(Diversion { proxy, addresses, resolver: Resolver::new(proxy) })));
}

pub fn stop() {
    net::set_gateway(None);
}

impl Gateway for Diversion {
    fn leads_outside(&self) -> bool {
        self.addresses.iter().any(|(ip, _)| ip.is_unspecified())
    }

    fn take_connection(&self, stray: Stray) {
        let wanted = stray.address();
        let covers = |&(ip, port): &(IpAddr, Option<u16>)| {
            ip == wanted.ip() && port.is_none_or(|port| port == wanted.port())
        };
        if !net::is_own(wanted.ip()) || self.addresses.iter().any(covers) {
            sched::spawn_service(carry(stray, self.proxy));
        }
    }

    fn take_query(&self, query: Query) {
        self.resolver.take(query);
    }
}

async fn carry(stray: Stray, proxy: Proxy) {
    match proxy.open_tunnel(&authority(stray.address()), &|| stray.is_waiting()).await {
        Ok(pair) => {
            if let Some(file) = stray.accept(O_NONBLOCK) {
                // The server has not ended a connection that is lost with its host.
                relay(file, pair, Incoming::is_cut).await;
            }
        }
        Err(errno) => stray.refuse(errno),
    }
}

fn authority(address: SocketAddr) -> String {
    match resolver::name_at(address.ip()) {
        Some(name) => format!("{name}:{}", address.port()),
        None => format!("{address}"),
    }
}
