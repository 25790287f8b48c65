//! Network namespaces. Each has a loopback interface of its own, and only the first has a gateway.

use core::net::IpAddr;

use super::inet;
use crate::prelude::*;
use crate::process::namespaces::Kind;
use crate::process::{self, Namespace, Process};

frame::global! {
    static FIRST: Loopback = Loopback::default();
}

/// The network that a socket belongs to, for all its life. The default is the first.
#[derive(Clone, Default, PartialEq)]
pub struct Network(Namespace);

/// Its interface. That of the first counts as up for good.
#[derive(Default)]
struct Loopback {
    is_up: Cell<bool>,
    traffic: Cell<(u64, u64)>,
    /// A number for root to keep with it.
    tag: Cell<i32>,
}

impl Network {
    /// That of the running process. The kernel's own tasks have the first.
    pub fn current() -> Self {
        process::current().map(|it| Self::of(&it.process)).unwrap_or_default()
    }

    pub fn of(process: &Process) -> Self {
        Self(process.namespace(Kind::Network))
    }

    pub fn is_first(&self) -> bool {
        self.0.is_first()
    }

    pub fn number(&self) -> u64 {
        self.0.number()
    }

    pub fn is_up(&self) -> bool {
        self.is_first() || self.with_loopback(|it| it.is_up.get())
    }

    /// Fails unless the running process may configure it.
    pub fn ensure_configurable(&self) -> Result {
        let credentials = process::current().ok_or(EPERM)?.process.credentials();
        ensure(credentials.can_in(&self.0.owner(), CAP_NET_ADMIN), EPERM)
    }

    /// The host relies on the first, which can only be told to stay up.
    pub fn set_up(&self, is_up: bool) -> Result {
        ensure(is_up || !self.is_first(), EPERM)?;
        self.ensure_configurable()?;
        self.with_loopback(|it| it.is_up.set(is_up));
        Ok(())
    }

    pub fn leads_outside(&self) -> bool {
        self.is_first() && inet::leads_outside()
    }

    /// Whether `ip` is an address of its interface.
    pub fn owns(&self, ip: IpAddr) -> bool {
        if self.is_first() { inet::is_own(ip) } else { ip.is_loopback() && self.is_up() }
    }

    /// The bytes and the packets that it has carried. Each send counts as a packet, without headers.
    pub fn traffic(&self) -> (u64, u64) {
        self.with_loopback(|it| it.traffic.get())
    }

    pub fn count_packet(&self, length: usize) {
        let add = |(bytes, packets)| (bytes + length as u64, packets + 1);
        self.with_loopback(|it| it.traffic.update(add));
    }

    pub fn tag(&self) -> i32 {
        self.with_loopback(|it| it.tag.get())
    }

    pub fn set_tag(&self, tag: i32) {
        self.with_loopback(|it| it.tag.set(tag));
    }

    fn with_loopback<T>(&self, act: impl FnOnce(&Loopback) -> T) -> T {
        act(self.0.state_or_default().as_deref().unwrap_or_else(|| &*FIRST))
    }
}
