//! A sandbox's published ports.

use std::net::SocketAddr;
use std::time::Duration;

use super::Sandbox;
use crate::{PortMapping, Result};

impl Sandbox {
    /// Listens on the host, and connects each client to a port of the guest's loopback. Returns the
    /// address, with the port that was picked if the mapping has 0. Whoever can reach that address
    /// can connect.
    ///
    /// Clients are served while the guest runs: during any call, or always once it is
    /// [shared](Self::share). One for which nothing listens in the guest is reset. The port closes
    /// with the sandbox, and a [snapshot](Self::snapshot) or a [fork](Self::fork) does not have it.
    ///
    /// ```no_run
    /// # use thawbox::{Command, PortMapping, Sandbox, Template};
    /// let mut sandbox = Sandbox::start(&Template::open("default")?)?;
    /// println!("http://{}", sandbox.publish(PortMapping::new(0, 8000))?);
    /// sandbox.run(Command::new("python3").args(["-m", "http.server", "8000"]))?;
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn publish(&mut self, mapping: PortMapping) -> Result<SocketAddr> {
        self.owned().publish(mapping)
    }

    /// The ports that are published, each with the host's real port.
    pub fn published(&mut self) -> Vec<PortMapping> {
        self.owned().published()
    }

    /// Closes the port that was published at `address`, and resets its connections. Says whether
    /// there was one.
    pub fn unpublish(&mut self, address: SocketAddr) -> bool {
        self.owned().unpublish(address)
    }

    /// Closes every published port. First the guest runs on for at most `patience`, until the
    /// clients have all that it has sent them. Says whether they have.
    ///
    /// A server that has exited may have left megabytes on their way, which the end of its sandbox
    /// would cut off.
    pub fn close_ports(&mut self, patience: Duration) -> Result<bool> {
        self.owned().close_ports(patience)
    }
}
