//! Who may ask: the API key, and without one, only the programs of the server's own user.

use std::borrow::Cow;

use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::connection::Peer;
use crate::failure::{Failure, Result};
use crate::{Config, domain};

/// Without a key, refuses what a web page could have a browser send: a request for a name that was
/// rebound to loopback, or one from another origin.
pub fn check_origin(config: &Config, headers: &HeaderMap) -> Result<()> {
    if config.api_key.is_some() {
        return Ok(());
    }
    let host = text(headers, header::HOST.as_str()).unwrap_or_default();
    let domain = config.domain.as_deref();
    let is_own = |origin: &[u8]| {
        str::from_utf8(origin).is_ok_and(|origin| {
            origin.strip_prefix("http://") == Some(host)
                || domain::is_same_sandbox(domain, host, origin)
        })
    };
    let foreign = if !domain::is_loopback(host) && domain::parse(domain, host).is_none() {
        "Host"
    } else if !headers.get_all(header::ORIGIN).iter().all(|origin| is_own(origin.as_bytes())) {
        "Origin"
    } else {
        return Ok(());
    };
    let message = format!(
        "a server without an API key refuses a foreign {foreign} header; ask for localhost, or \
         give the server a key"
    );
    Err(Failure::new(StatusCode::FORBIDDEN, message))
}

/// Whether the request is that of the server's one tenant.
pub fn check_tenant(config: &Config, headers: &HeaderMap, peer: &Peer) -> Result<()> {
    let Some(key) = &config.api_key else {
        let message = "a server without an API key serves only the user that it runs as; start \
                       one of your own, or give this one a key in THAWBOX_API_KEY";
        return peer
            .is_own_user()
            .then_some(())
            .ok_or(Failure::new(StatusCode::FORBIDDEN, message));
    };
    let message = match given_key(headers) {
        Some(given) if is_secret(&given, key) => return Ok(()),
        Some(_) => "the API key is wrong",
        None => "the API key is missing; send it as X-API-KEY",
    };
    Err(Failure::new(StatusCode::UNAUTHORIZED, message))
}

fn given_key(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    if let Some(key) = text(headers, "x-api-key") {
        return Some(key.into());
    }
    match text(headers, header::AUTHORIZATION.as_str())?.split_once(' ')? {
        ("Bearer", key) => Some(key.into()),
        // What a client makes of `http://:KEY@host`, which is all that some can be given.
        ("Basic", encoded) => {
            let login = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
            Some(login.split_once(':')?.1.to_owned().into())
        }
        _ => None,
    }
}

pub fn check_token(token: &str, headers: &HeaderMap) -> Result<()> {
    let mut given = ["x-access-token", "e2b-traffic-access-token"]
        .into_iter()
        .filter_map(|it| text(headers, it));
    given.any(|given| is_secret(given, token)).then_some(()).ok_or_else(|| {
        Failure::new(StatusCode::UNAUTHORIZED, "the sandbox's X-Access-Token is missing or wrong")
    })
}

/// Compares in a time that tells nothing of the secret but its length.
pub fn is_secret(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
