//! `/volumes`: what the operator offers, and what clients make. A volume's id is its name.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::request::{App, Id, Json, Reply};
use crate::{blocking, lock};

/// Without `E2B_VOLUME_API_URL`, a client sends a volume's files to `api.` and this domain. So it is one
/// that no host can have, and that tells what is missing. With none they would go to E2B's own.
const NOWHERE: &str = "set-e2b-volume-api-url.invalid";

#[derive(Deserialize)]
pub struct New {
    name: String,
}

pub async fn list(service: App) -> Reply {
    let describe = |name| json!({"volumeID": name, "name": name});
    Ok(axum::Json(service.volumes.names().iter().map(describe).collect()))
}

pub async fn info(service: App, Id(name): Id) -> Reply {
    let token = &service.volumes.get(&name)?.token;
    Ok(json!({"volumeID": name, "name": name, "token": token, "domain": NOWHERE}).into())
}

pub async fn create(
    service: App,
    Json(New { name }): Json<New>,
) -> Result<(StatusCode, axum::Json<Value>)> {
    let (maker, id) = (service.clone(), Id(name.clone()));
    blocking(move || maker.volumes.create(&name, |count| maker.check_room(count, "volumes")))
        .await?;
    Ok((StatusCode::CREATED, info(service, id).await?))
}

pub async fn destroy(service: App, Id(name): Id) -> Result<StatusCode> {
    let mut sandboxes = service.sandboxes.all().into_iter();
    let user = sandboxes.find(|it| lock(&it.record).volumes.iter().any(|mount| mount.name == name));
    if let Some(user) = user {
        let message =
            format!("the sandbox {} has the volume {name:?} mounted; kill it first", user.id);
        return Err(Failure::conflict(message));
    }
    let destroy =
        move || service.volumes.destroy(&name).map(|()| service.totals.disk.count_again());
    blocking(destroy).await.and(Ok(StatusCode::NO_CONTENT))
}
