//! Passes an HTTP request on to a server in a guest, and a WebSocket after it.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Version, header};
use axum::response::Response;
use hyper_util::rt::TokioIo;

use super::pass;
use super::socket::{GuestSocket, splice};
use crate::failure::{Failure, Result};
use crate::guest::Guest;

const SECRET_HEADERS: [&str; 3] = ["x-api-key", "x-access-token", "e2b-traffic-access-token"];

pub async fn forward(
    guest: &Arc<Guest>,
    port: u16,
    key: Option<&str>,
    mut request: Request,
) -> Result<Response> {
    remove_secrets(request.headers_mut(), key);
    let failed = |cause: hyper::Error| {
        Failure::new(
            StatusCode::BAD_GATEWAY,
            format!("the server on port {port} gave no answer: {cause}"),
        )
    };
    let socket = TokioIo::new(GuestSocket::connect(guest, port).await?);
    // As browsers and E2B's proxy write them. Some small servers know no other spelling.
    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, talk) =
        client.title_case_headers(true).handshake(socket).await.map_err(failed)?;
    tokio::spawn(talk.with_upgrades());

    let outer = hyper::upgrade::on(&mut request);
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let inner = hyper::upgrade::on(&mut response);
        tokio::spawn(async {
            if let Ok(inner) = inner.await {
                splice(outer, &mut TokioIo::new(inner)).await;
            }
        });
    }
    // In HTTP/1.0, a body of no stated length that is cut short would look whole.
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::new))
}

/// What opens a sandbox or the server never reaches a guest.
fn remove_secrets(headers: &mut HeaderMap, key: Option<&str>) {
    SECRET_HEADERS.into_iter().for_each(|name| _ = headers.remove(name));
    let holds_key =
        |value: &HeaderValue| key.is_some_and(|key| value.as_bytes().ends_with(key.as_bytes()));
    if headers.get_all(header::AUTHORIZATION).iter().any(holds_key) {
        headers.remove(header::AUTHORIZATION);
    }
    pass::remove(headers);
}
