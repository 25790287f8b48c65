//! Giving one sandbox less than its set of tools allows.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Caller, Refusal, Tools};

/// What a guest is about to reach, and its tools would allow.
#[derive(Clone, Copy, Debug)]
pub enum Destination<'a> {
    /// The tool of this name.
    Tool(&'a str),
    /// A host's name, in lower case, which has not been looked up yet.
    Name(&'a str),
    /// An address, and the name that has led to it, if any.
    Address(IpAddr, Option<&'a str>),
}

/// Refuses some of what a set allows. It cannot allow anything.
pub trait Restriction: Send + Sync {
    /// It is asked again while a connection lasts, so its answer may change.
    fn check(&self, destination: Destination) -> Result<(), Refusal>;
}

impl Tools {
    /// Adds a restriction. The earlier ones still hold.
    pub fn restrict(&mut self, restriction: Arc<dyn Restriction>) -> &mut Self {
        self.change(|set| set.restrictions.push(restriction))
    }

    /// Says that a [service](Self::listen) leads to this host: an address, a name, or `*.` and a name.
    pub fn declare_host(&mut self, host: String) -> &mut Self {
        self.change(|set| set.hosts.push(host))
    }

    /// The hosts that have been [declared](Self::declare_host).
    pub fn hosts(&self) -> &[String] {
        &self.0.hosts
    }
}

impl Caller {
    /// Asks the set's [restrictions](Tools::restrict). A service must do so before it looks up a name
    /// or connects. For a tool, [`admit`](Self::admit) does.
    pub fn may_reach(&self, destination: Destination) -> Result<(), Refusal> {
        self.tools.0.restrictions.iter().try_for_each(|it| it.check(destination))
    }
}
