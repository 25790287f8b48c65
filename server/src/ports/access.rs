//! Who may reach a guest's port by its name.
//!
//! The name is no secret: it is in command lines and in `Referer`. A request needs one of two things:
//!
//! - The key or the sandbox's token in a header, which only a client that knows them can send.
//! - The server's own user at the other end, if there is no key and the sandbox is not private, or
//!   else a [pass](super::pass). A browser lends those to any page that asks. So the request must also come from the user's own
//!   hand, or from a page of this very sandbox.

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

use super::pass::{self, Pass};
use crate::connection::Peer;
use crate::failure::{Failure, Result};
use crate::lasting::Lasting;
use crate::{Config, auth, domain, lock};

/// For a user who has followed a link. Its own link is the same URL, asked for from the same origin.
const CONFIRMATION: &str = "<!doctype html><title>Thawbox</title>\
    <p>Another site has sent you to a port of one of your sandboxes.\
    <p><a href=\"\">Open it</a>\n";

/// `None` if the request may go on to the guest, and otherwise what a browser is shown in its place.
pub fn check(
    config: &Config,
    sandbox: &Lasting,
    port: u16,
    request: &Request,
    peer: &Peer,
) -> Result<Option<Response>> {
    let (token, is_private) = (&sandbox.token, lock(&sandbox.record).network.is_private());
    let (headers, pass) = (request.headers(), Pass { token, port, peer });
    if let Some(response) = pass.issue(request)? {
        return Ok(Some(response));
    }
    let is_tenant = auth::check_tenant(config, headers, peer).is_ok();
    if is_tenant && config.api_key.is_some() || auth::check_token(token, headers).is_ok() {
        Ok(None)
    } else if !is_from_own_page(config.domain.as_deref(), headers) {
        refuse_page(headers).map(Some)
    } else if is_tenant && !is_private || pass.is_in(headers) {
        Ok(None)
    } else {
        let message = format!(
            "this port needs the sandbox's token; send it as E2B-Traffic-Access-Token, or in a \
             browser add ?{}=TOKEN to the URL once",
            pass::NAME
        );
        // The first is what E2B's clients expect of a sandbox that they have made private.
        let status = if is_private { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED };
        Err(Failure::new(status, message))
    }
}

/// Whether no page has caused the request, or only one of the sandbox that it is for.
///
/// `Origin` comes with WebSockets and with all that a script can read, but not with an image, a script
/// or a frame. `Sec-Fetch-Site` comes with those, if the name is below `localhost` or has TLS.
fn is_from_own_page(domain: Option<&str>, headers: &HeaderMap) -> bool {
    // A header that is not text is nobody's own.
    let get = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = |page| domain::is_same_sandbox(domain, get("host").unwrap_or_default(), page);
    match (get("sec-fetch-site"), get("origin")) {
        // A page that hides its address has the origin `null`.
        (Some("same-origin" | "none"), None | Some("null")) => true,
        (_, Some(origin)) => is_own(origin),
        (site, None) => get("referer").map_or(site.is_none(), is_own),
    }
}

fn refuse_page(headers: &HeaderMap) -> Result<Response> {
    // Only a navigation asks for HTML first, and only a form's has an origin.
    let is_link = auth::text(headers, "accept").is_some_and(|it| it.starts_with("text/html"))
        && !headers.contains_key(header::ORIGIN);
    if !is_link {
        let message = "a sandbox's port refuses what another site's page asks for";
        return Err(Failure::new(StatusCode::FORBIDDEN, message));
    }
    let headers = [
        // In a frame, the user could be tricked into the click.
        (header::CONTENT_SECURITY_POLICY, "frame-ancestors 'none'"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((StatusCode::FORBIDDEN, headers, Html(CONFIRMATION)).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_sign_of_a_foreign_page_refuses_a_request() {
        let own =
            [None, Some("http://3000-a-b.localhost:7329"), Some("http://80-a-b.localhost:7329")];
        let foreign = [
            "http://3000-a-c.localhost:7329",
            "http://3000-a-b.localhost:9999",
            "http://3000-a-b.localhost:7329.a.test",
            "http://3000-a-b.localhost:7329@a.test",
            "http://a.test/3000-a-b.localhost:7329",
            "http://localhost:7329",
            "é",
        ];
        let is_admitted = |site: Option<&str>, origin: Option<&str>, referer: Option<&str>| {
            let host = Some("3000-a-b.localhost:7329");
            let all = [
                ("host", host),
                ("sec-fetch-site", site),
                ("origin", origin),
                ("referer", referer),
            ];
            let given = all.into_iter().filter_map(|(name, value)| Some((name, value?)));
            let headers = given
                .map(|(name, value)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap()));
            is_from_own_page(None, &headers.collect())
        };
        for site in [None, Some("same-site"), Some("cross-site")] {
            for page in own {
                assert_eq!(is_admitted(site, page, None), site.is_none() || page.is_some());
                assert_eq!(is_admitted(site, None, page), site.is_none() || page.is_some());
            }
            for page in foreign.into_iter().chain(["null"]).map(Some) {
                assert!(
                    !is_admitted(site, page, own[1]) && !is_admitted(site, None, page),
                    "{page:?}"
                );
            }
        }
        assert!(is_admitted(Some("same-origin"), Some("null"), None));
        assert!(!is_admitted(Some("same-origin"), Some(foreign[0]), None));
    }
}
