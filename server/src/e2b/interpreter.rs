//! `run_code`, and its contexts.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{FutureExt, StreamExt, future};
use serde::Deserialize;
use serde_json::json;

use super::connect::MAX_MESSAGE;
use super::extract::AsUser;
use crate::failure::Result;
use crate::guest::{Cell, Execution, Variables};
use crate::request::{Id, Json, Reply};
use crate::stream;

#[derive(Deserialize)]
pub struct Execute {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<Variables>,
}

#[derive(Deserialize)]
pub struct Create {
    language: Option<String>,
    cwd: Option<String>,
}

pub async fn execute(
    AsUser(guest, user): AsUser,
    Json(order): Json<Execute, MAX_MESSAGE>,
) -> Result<Response> {
    let context = match &order.context_id {
        Some(id) => guest.contexts.get(id)?,
        None => guest.default_context(order.language.as_deref(), &user.home)?,
    };
    let cell = Cell { code: order.code, env: order.env_vars.unwrap_or_default(), is_for_e2b: true };
    let Execution { lines, loss, .. } = context.execute(guest, &cell)?;
    // Clients skip a type that they do not know, and fail at an empty line.
    let filler = b"{\"type\": \"keepalive\"}\n".into();
    let response = stream::respond("application/x-ndjson", stream::of(lines), filler);
    // They learn that a sandbox has ended from a response that breaks off.
    let loss = loss.into_stream().filter_map(|it| future::ready(it.ok()));
    let breach = loss.map(|failure| Err(axum::Error::new(failure)));
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().chain(breach))))
}

pub async fn create(AsUser(guest, user): AsUser, Json(order): Json<Create>) -> Reply {
    let cwd = user.resolve(&order.cwd.unwrap_or_default());
    Ok(json!(guest.new_context(order.language.as_deref(), &cwd)?.about).into())
}

pub async fn list(AsUser(guest, user): AsUser) -> Reply {
    Ok(json!(Vec::from_iter(guest.all_contexts(&user.home).iter().map(|it| &it.about))).into())
}

pub async fn remove(AsUser(guest, _): AsUser, Id(id): Id) -> Result<StatusCode> {
    guest.contexts.remove(&id).and(Ok(StatusCode::NO_CONTENT))
}

pub async fn restart(AsUser(guest, _): AsUser, Id(id): Id) -> Result<StatusCode> {
    guest.contexts.get(&id)?.restart();
    Ok(StatusCode::NO_CONTENT)
}
