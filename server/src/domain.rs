//! The names of guests' ports: `PORT-ID.DOMAIN`, as E2B's `get_host` makes them.

use std::net::IpAddr;

use axum::http::uri::Authority;

const LOCAL: &str = "localhost";

/// For a client elsewhere, which no name is known to lead here. Without a domain it would use E2B's,
/// and this one is reserved never to resolve.
const NOWHERE: &str = "thawbox.invalid";

/// The domain for a client that has asked for `host`, with any port.
pub fn for_client(domain: Option<&str>, host: &str) -> String {
    match domain {
        Some(domain) => domain.into(),
        // The port is the client's, which a tunnel may have made differ from the server's.
        None if is_loopback(host) => format!("{LOCAL}{}", split_port(host).1),
        None => NOWHERE.into(),
    }
}

/// The sandbox and the port that `host` names, if it is such a name.
pub fn parse<'a>(own: Option<&str>, host: &'a str) -> Option<(&'a str, u16)> {
    let (label, domain) = split_port(host).0.split_once('.')?;
    let (port, id) = label.split_once('-')?;
    let mut ours = [LOCAL, NOWHERE].into_iter().chain(own);
    // The server's own name may look much the same.
    let is_ours = id.contains('-') && ours.any(|it| split_port(it).0.eq_ignore_ascii_case(domain));
    is_ours.then_some((id, port.parse().ok()?))
}

/// Whether `page`, a URL or an origin, is on a port of the sandbox that `host` names. All but that
/// port must be alike: at another TCP port of the same name, anyone may listen.
pub fn is_same_sandbox(own: Option<&str>, host: &str, page: &str) -> bool {
    let rest =
        |name: &str| parse(own, name).and(name.split_once('-')).map(|it| it.1.to_lowercase());
    let page = page.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    rest(host).is_some_and(|host| page.and_then(rest) == Some(host))
}

/// Whether this is `NAME` or `NAME:PORT`.
pub fn is_valid(domain: &str) -> bool {
    let (name, port) = split_port(domain);
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
    };
    name.split('.').all(is_label)
        && name.parse::<IpAddr>().is_err()
        && (port.is_empty() || port[1..].parse::<u16>().is_ok())
}

/// The port keeps its colon.
fn split_port(host: &str) -> (&str, &str) {
    host.split_at(host.rfind(':').filter(|_| !host.ends_with(']')).unwrap_or(host.len()))
}

pub fn is_loopback(authority: &str) -> bool {
    let Ok(parsed) = authority.parse::<Authority>() else { return false };
    let host = parsed.host();
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    !authority.contains('@')
        && (host.eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_are_local() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:7329", "127.8.9.1", "[::1]:1"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["", "localhost.test", "127.0.0.1.test", "a@localhost", "0.0.0.0", "[::]"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
