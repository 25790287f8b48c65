//! Follows a registry's redirects, and keeps its credentials from every other host.
//!
//! `reqwest` compares each hop only with the one before. So it would show them to a second host that
//! redirects to itself, as a CDN may.

use reqwest::header::{AUTHORIZATION, LOCATION};
use reqwest::{RequestBuilder, Response};

use super::failure::Failure;

const MAX_REDIRECTS: usize = 10;

/// The request's client must not follow any itself.
pub async fn follow(request: RequestBuilder) -> Result<Response, Failure> {
    let (client, first) = request.build_split();
    let first = first?;
    let mut url = first.url().clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut next = first.try_clone().expect("no request has a stream for its body");
        if url.origin() != first.url().origin() {
            next.headers_mut().remove(AUTHORIZATION);
            // It holds a refresh token.
            next.body_mut().take();
        }
        *next.url_mut() = url;
        let response = client.execute(next).await?;
        let location = response.headers().get(LOCATION);
        let target = location.and_then(|it| response.url().join(it.to_str().ok()?).ok());
        match target.filter(|_| response.status().is_redirection()) {
            Some(target) => url = target,
            None => return Ok(response),
        }
    }
    Err(Failure::Other("it redirects without end".into()))
}
