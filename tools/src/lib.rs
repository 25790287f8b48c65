//! The policy file: tools for SQL, email, HTTP and host commands, and a proxy to named hosts.
//!
//! ```no_run
//! use thawbox::{Pool, PoolOptions, Template};
//!
//! let tools = thawbox_tools::load("policy.toml")?;
//! let pool = Pool::new(&Template::open("default")?, PoolOptions::default().tools(tools))?;
//! # Ok::<(), thawbox::Error>(())
//! ```
//!
//! A tool that uses TLS makes `ring` the process's provider for `rustls`, unless it has one.

mod command;
mod email;
mod gateway;
mod http;
mod network;
mod policy;
mod sql;

pub use policy::{Error, load};

fn provide_tls() {
    #[expect(deprecated, reason = "the post-quantum provider would add a large C library")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if there is a provider already.
    let _ = provider.install_default();
}

/// The innermost cause, which says what happened and names no address.
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let all = std::iter::successors(Some(error), |error| error.source());
    all.last().unwrap_or(error).to_string()
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

fn percent_decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}
