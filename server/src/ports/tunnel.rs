//! The route of `thawbox forward`: a request that turns into a plain connection to a guest's port.

use std::num::NonZeroU16;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::socket::{GuestSocket, splice};
use crate::auth;
use crate::failure::{Failure, Result};
use crate::request::App;

pub const ROUTE: &str = "/v1/sandboxes/{id}/ports/{port}";

/// What a client names in `Upgrade` to get a tunnel. No web page can.
pub const TUNNEL_PROTOCOL: &str = "tcp";

pub async fn open(
    State(service): App,
    path: Result<Path<(String, NonZeroU16)>, PathRejection>,
    mut request: Request,
) -> Result<Response> {
    let Path((id, port)) = path.map_err(|error| Failure::invalid(error.body_text()))?;
    if auth::text(request.headers(), header::UPGRADE.as_str()) != Some(TUNNEL_PROTOCOL) {
        return Err(Failure::invalid(format!(
            "this route needs `Connection: upgrade` and `Upgrade: {TUNNEL_PROTOCOL}`, which any \
             proxy on the way must pass on"
        )));
    }
    let guest = service.reach(service.sandboxes.get(&id)?).await?;
    let mut socket = GuestSocket::connect(&guest, port.get()).await?;
    let client = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        if !splice(client, &mut socket).await {
            socket.connection.reset();
        }
    });
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, TUNNEL_PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}
