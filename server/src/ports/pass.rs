//! The cookie that lets a browser, which can set no header, into one port of one sandbox.

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use crate::auth;
use crate::connection::Peer;
use crate::failure::{Failure, Result};

/// Of the cookie, and of the parameter that asks for it with the sandbox's token.
pub const NAME: &str = "thawbox-token";

/// What a pass is good for.
pub struct Pass<'a> {
    pub token: &'a str,
    pub port: u16,
    pub peer: &'a Peer,
}

impl Pass<'_> {
    /// If the URL has a token, sets the cookie and sends the browser to the same URL without it.
    pub fn issue(&self, request: &Request) -> Result<Option<Response>> {
        let parameters = || request.uri().query().unwrap_or_default().split('&');
        let Some(given) = parameters().find_map(|it| value_of(it.as_bytes())) else {
            return Ok(None);
        };
        if !str::from_utf8(given).is_ok_and(|given| auth::is_secret(given, self.token)) {
            let message = format!("the {NAME} in the URL is not this sandbox's token");
            return Err(Failure::new(StatusCode::UNAUTHORIZED, message));
        }
        // With two slashes, it would name another host.
        let mut location = format!("/{}", request.uri().path().trim_start_matches(['/', '\\']));
        let others = Vec::from_iter(parameters().filter(|it| value_of(it.as_bytes()).is_none()));
        if !others.is_empty() {
            location = format!("{location}?{}", others.join("&"));
        }
        let has_tls = auth::text(request.headers(), "x-forwarded-proto") == Some("https");
        let secure = if has_tls { "; Secure" } else { "" };
        let cookie = format!("{NAME}={}; Path=/; HttpOnly; SameSite=Strict{secure}", self.value());
        let headers = [
            (header::LOCATION, location),
            (header::SET_COOKIE, cookie),
            (header::CACHE_CONTROL, "no-store".into()),
        ];
        Ok(Some((StatusCode::SEE_OTHER, headers).into_response()))
    }

    /// Another sandbox's page can set a cookie of this name for the whole domain, so any one counts.
    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let mut given = cookies(headers).filter_map(|it| str::from_utf8(value_of(it)?).ok());
        given.any(|given| auth::is_secret(given, &self.value()))
    }

    /// A browser sends a cookie to every TCP port of a name, where another user may listen. So a pass
    /// is good only for the user who got it, and does not give the token away.
    fn value(&self) -> String {
        let terms = format!("{} {:?} {}", self.port, self.peer.user(), self.token);
        BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(terms))
    }
}

/// Leaves the guest's own cookies.
pub fn remove(headers: &mut HeaderMap) {
    if cookies(headers).any(|it| value_of(it).is_some()) {
        let others = Vec::from_iter(cookies(headers).filter(|it| value_of(it).is_none()));
        match HeaderValue::from_bytes(&others.join(&b"; "[..])) {
            Ok(others) if !others.is_empty() => headers.insert(header::COOKIE, others),
            _ => headers.remove(header::COOKIE),
        };
    }
}

fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(header::COOKIE).into_iter().map(HeaderValue::as_bytes);
    lists.flat_map(|list| list.split(|&byte| byte == b';')).map(<[u8]>::trim_ascii)
}

/// The value of a cookie or a parameter, if it is ours.
fn value_of(pair: &[u8]) -> Option<&[u8]> {
    pair.strip_prefix(NAME.as_bytes())?.strip_prefix(b"=")
}
