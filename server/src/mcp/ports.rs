//! Shows the user a server that runs in a lasting sandbox.

use std::net::SocketAddr;
use std::sync::Arc;

use thawbox::PortMapping;

use crate::failure::{Failure, Result};
use crate::guest::Guest;

/// The most ports of one sandbox.
const MAX_PORTS: usize = 8;

/// The model chooses neither the host's address nor its port, and asking again gives the same.
pub async fn publish(guest: &Arc<Guest>, port: u16) -> Result<SocketAddr> {
    let publish = move |guest: &Guest| {
        let published = guest.sandbox.published()?;
        match published.iter().find(|mapping| mapping.guest == port) {
            Some(mapping) => Ok(mapping.host),
            None if published.len() < MAX_PORTS => {
                Ok(guest.sandbox.publish(PortMapping::new(0, port))?)
            }
            None => Err(Failure::invalid(format!(
                "a sandbox can publish {MAX_PORTS} ports; use one of {:?}",
                Vec::from_iter(published.iter().map(|mapping| mapping.guest))
            ))),
        }
    };
    guest.call(move |guest, _| publish(guest)).await
}
