//! How the host reaches other hosts.
//!
//! Every client uses `rustls` with `ring`, and trusts the system's roots, or else those that
//! `$SSL_CERT_FILE` and `$SSL_CERT_DIR` name. HTTP follows the proxy variables, except to loopback.

#![forbid(unsafe_code)]

mod roots;

use std::error::Error;
use std::net::IpAddr;

pub use roots::roots_as_pem;
use rustls_platform_verifier::ConfigVerifierExt;

/// Makes `ring` the process's provider for `rustls`, unless it has one. Call it before using a
/// library that configures its own client.
pub fn install_provider() {
    #[expect(deprecated, reason = "the post-quantum provider would add a large C library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// For a protocol other than HTTP.
pub fn client_config() -> Result<rustls::ClientConfig, rustls::Error> {
    install_provider();
    rustls::ClientConfig::with_platform_verifier()
}

/// The start of an HTTP client for requests to `host`.
pub fn http_client(host: &str) -> reqwest::ClientBuilder {
    install_provider();
    let builder = reqwest::Client::builder();
    if is_loopback(host) { builder.no_proxy() } else { builder }
}

/// Whether `host`, a name or an address without a port, is this machine, and so may go without TLS.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// The innermost cause of a client's error, which says what happened and names no address.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_this_machine_is_loopback() {
        for host in ["localhost", "127.0.0.1", "127.9.9.9", "::1", "[::1]", "::ffff:127.0.0.1"] {
            assert!(super::is_loopback(host), "{host}");
        }
        for host in ["docker.io", "localhost.example", "127.0.0.1.example", "10.0.0.1", ""] {
            assert!(!super::is_loopback(host), "{host}");
        }
    }
}
