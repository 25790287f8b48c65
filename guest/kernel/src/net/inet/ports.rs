//! Who has which port, who may share one, and who gets what is sent to it.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::ops::RangeInclusive;

use linux_raw_sys::net::*;

use super::address::{self, Route};
use super::gateway::DNS;
use super::listener::Listener;
use crate::net::Network;
use crate::net::endpoint::Endpoint;
use crate::prelude::*;

/// The ports that the kernel picks from, as in Linux.
pub const EPHEMERAL: RangeInclusive<u16> = 32_768..=60_999;

/// A protocol and a port.
type Key = (u32, u16);

frame::global! {
    /// The lowest port that any user may bind. As in a container, that is all of them at first.
    pub static FIRST_UNPRIVILEGED: Cell<u64> = Cell::new(0);
    static BINDINGS: RefCell<BTreeMap<Key, Vec<Weak<Binding>>>> = RefCell::default();
    /// Ports are picked in rotation, so that one which has just been freed stays free for long.
    static LAST_PICKED: Cell<u16> = Cell::new(*EPHEMERAL.start());
}

/// A hold on a port. The connections that a listener accepts share its own.
pub struct Binding {
    pub endpoint: Rc<Endpoint>,
    pub address: SocketAddr,
    /// Whether the socket was bound only because it had to be, and so lets go when it disconnects.
    is_implicit: bool,
    /// Set while a UDP socket is connected.
    pub route: Cell<Option<Route>>,
    /// Set while a TCP socket listens.
    pub listener: RefCell<Weak<Listener>>,
}

impl Binding {
    /// The binding that gets what arrives by `route`, among those that are `eligible`: the one
    /// that names the most of it. `SO_REUSEPORT` spreads senders over equals.
    pub fn find(
        network: &Network,
        protocol: u32,
        route: Route,
        eligible: impl Fn(&Self) -> bool,
    ) -> Option<Rc<Self>> {
        // A wildcard stands only for the guest's own addresses.
        let mut found = holders(
            network,
            network.owns(route.local.ip()).then_some((protocol, route.local.port()))?,
        );
        found.retain(|it| {
            it.covers(route.local.ip())
                && it.route.get().is_none_or(|only| only == route)
                && eligible(it)
        });
        let rank = |it: &Rc<Self>| {
            (it.route.get().is_some(), !it.address.ip().is_unspecified(), it.address.is_ipv4())
        };
        let best = found.iter().map(rank).max()?;
        found.retain(|it| rank(it) == best);
        if found.iter().all(|it| it.is_on(SO_REUSEPORT)) {
            return Some(found.swap_remove(usize::from(route.remote.port()) % found.len()));
        }
        found.pop()
    }

    /// Checks that the port's other holders put up with this one, if it `listens` or not.
    pub fn ensure_no_conflict(&self, listens: bool) -> Result {
        let clashes = |other: &Rc<Self>| {
            let both = |option| self.is_on(option) && other.is_on(option);
            let is_listening = other.listener.borrow().strong_count() > 0;
            // Connections that outlive their listener do not stop a server from starting again.
            let is_shared = both(SO_REUSEPORT) || both(SO_REUSEADDR) && !is_listening;
            let overlaps = self.covers(other.address.ip()) || other.covers(self.address.ip());
            !core::ptr::eq(&**other, self) && overlaps && !is_shared && (is_listening || !listens)
        };
        ensure(!holders(&self.endpoint.network, self.key()).iter().any(clashes), EADDRINUSE)
    }

    fn covers(&self, ip: IpAddr) -> bool {
        match self.address.ip() {
            own if !own.is_unspecified() => own == ip,
            IpAddr::V4(_) => ip.is_ipv4(),
            IpAddr::V6(_) => ip.is_ipv6() || !is_v6_only(&self.endpoint),
        }
    }

    fn is_on(&self, option: u32) -> bool {
        self.endpoint.options.is_on(SOL_SOCKET, option)
    }

    fn key(&self) -> Key {
        (self.endpoint.class.protocol, self.address.port())
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        let mut bindings = BINDINGS.borrow_mut();
        let Some(holders) = bindings.get_mut(&self.key()) else { return };
        holders.retain(|holder| holder.strong_count() > 0);
        if holders.is_empty() {
            bindings.remove(&self.key());
        }
    }
}

/// A TCP or UDP socket's own address, or its lack of one.
pub struct Port {
    pub endpoint: Rc<Endpoint>,
    binding: RefCell<Option<Rc<Binding>>>,
}

impl Port {
    pub fn new(endpoint: Rc<Endpoint>, binding: Option<Rc<Binding>>) -> Self {
        Self { endpoint, binding: RefCell::new(binding) }
    }

    pub fn binding(&self) -> Option<Rc<Binding>> {
        self.binding.borrow().clone()
    }

    pub fn address(&self) -> SocketAddr {
        self.binding()
            .map_or(address::wildcard(self.endpoint.class.family), |binding| binding.address)
    }

    pub fn encode(&self, address: SocketAddr) -> Vec<u8> {
        address::encode(self.endpoint.class.family, address)
    }

    pub fn bind(&self, address: &[u8]) -> Result {
        let address = address::parse(self.endpoint.class.family, address)?;
        let ip = address.ip();
        let is_local = self.endpoint.network.owns(ip)
            || ip.is_unspecified()
            || ip.is_multicast()
            || ip == Ipv4Addr::BROADCAST;
        ensure(is_local || self.endpoint.options.is_on(SOL_IP, IP_FREEBIND), EADDRNOTAVAIL)?;
        ensure(self.binding().is_none() && !(ip.is_ipv4() && is_v6_only(&self.endpoint)), EINVAL)?;
        self.claim(address, false).map(drop)
    }

    /// The socket's binding, made now if it has none.
    pub fn ensure_bound(&self) -> Result<Rc<Binding>> {
        self.binding().map_or_else(|| self.claim(self.address(), true), Ok)
    }

    /// The way from here to `remote`, for which the socket gets a port if it has none.
    pub fn route_to(&self, remote: SocketAddr) -> Result<Route> {
        ensure(remote.is_ipv6() || !is_v6_only(&self.endpoint), ENETUNREACH)?;
        let is_carried = self.endpoint.is_stream() || remote.port() == DNS;
        let network = &self.endpoint.network;
        let mut route =
            Route::between(network, self.address(), remote, is_carried && network.leads_outside())?;
        route.local.set_port(self.ensure_bound().map_err(|_| EADDRNOTAVAIL)?.address.port());
        Ok(route)
    }

    /// Gives up a port that the program did not ask for.
    pub fn release_if_implicit(&self) {
        self.binding.borrow_mut().take_if(|binding| binding.is_implicit);
    }

    fn claim(&self, mut address: SocketAddr, is_implicit: bool) -> Result<Rc<Binding>> {
        if address.port() == 0 {
            address.set_port(pick(self.endpoint.class.protocol)?);
        }
        let (endpoint, route, listener) =
            (self.endpoint.clone(), Cell::new(None), RefCell::default());
        let binding = Rc::new(Binding { endpoint, address, is_implicit, route, listener });
        binding.ensure_no_conflict(false)?;
        BINDINGS.borrow_mut().entry(binding.key()).or_default().push(Rc::downgrade(&binding));
        self.binding.replace(Some(binding.clone()));
        Ok(binding)
    }
}

fn is_v6_only(endpoint: &Endpoint) -> bool {
    endpoint.options.is_on(SOL_IPV6, IPV6_V6ONLY)
}

fn holders(network: &Network, key: Key) -> Vec<Rc<Binding>> {
    let bindings = BINDINGS.borrow();
    let all = bindings.get(&key).into_iter().flatten().filter_map(Weak::upgrade);
    all.filter(|it| it.endpoint.network == *network).collect()
}

/// An ephemeral port that nobody holds.
fn pick(protocol: u32) -> Result<u16> {
    let last = LAST_PICKED.get();
    let mut rotation = (last + 1..=*EPHEMERAL.end()).chain(*EPHEMERAL.start()..=last);
    let free = rotation.find(|&port| !BINDINGS.borrow().contains_key(&(protocol, port)));
    free.inspect(|&port| LAST_PICKED.set(port)).ok_or(EADDRINUSE)
}
