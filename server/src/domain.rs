//! The names of guests' ports: `PORT-ID.DOMAIN`, as E2B's `get_host` makes them.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;

use crate::service::Service;
use crate::{Config, gate};

const LOCAL: &str = "localhost";

/// For a client elsewhere, which no name is known to lead here. Without a domain it would use E2B's,
/// and this one is reserved never to resolve.
const NOWHERE: &str = "thawbox.invalid";

/// The domain for the client that asks, with any port.
pub struct Domain(pub String);

impl FromRequestParts<Arc<Service>> for Domain {
    type Rejection = Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        service: &Arc<Service>,
    ) -> Result<Self, Infallible> {
        let host = gate::text(&parts.headers, header::HOST.as_str()).unwrap_or_default();
        Ok(Self(match &service.config.domain {
            Some(domain) => domain.clone(),
            // The port is the client's, which a tunnel may have made differ from the server's.
            None if gate::is_loopback(host) => format!("{LOCAL}{}", split_port(host).1),
            None => NOWHERE.into(),
        }))
    }
}

/// The sandbox and the port that `host` names, if it is such a name.
pub fn parse<'a>(config: &Config, host: &'a str) -> Option<(&'a str, u16)> {
    let (label, domain) = split_port(host).0.split_once('.')?;
    let (port, id) = label.split_once('-')?;
    let mut ours = [LOCAL, NOWHERE].into_iter().chain(config.domain.as_deref());
    // The server's own name may look much the same.
    let is_ours = id.contains('-') && ours.any(|it| split_port(it).0.eq_ignore_ascii_case(domain));
    is_ours.then_some((id, port.parse().ok()?))
}

/// Whether this is `NAME` or `NAME:PORT`.
pub fn is_valid(domain: &str) -> bool {
    let (name, port) = split_port(domain);
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
    };
    name.split('.').all(is_label)
        && name.parse::<std::net::IpAddr>().is_err()
        && (port.is_empty() || port[1..].parse::<u16>().is_ok())
}

/// The port keeps its colon.
fn split_port(host: &str) -> (&str, &str) {
    host.split_at(host.rfind(':').filter(|_| !host.ends_with(']')).unwrap_or(host.len()))
}
