//! `/volumes`: what the operator offers. A volume's id is its name.

use serde_json::json;

use crate::failure::Failure;
use crate::request::{App, Id, Reply};

/// Without `E2B_VOLUME_API_URL`, a client sends a volume's files to `api.` and this domain. So it is one
/// that no host can have, and that tells what is missing. With none they would go to E2B's own.
const NOWHERE: &str = "set-e2b-volume-api-url.invalid";

pub async fn list(service: App) -> Reply {
    let describe = |name| json!({"volumeID": name, "name": name});
    Ok(axum::Json(service.volumes.names().map(describe).collect()))
}

pub async fn info(service: App, Id(name): Id) -> Reply {
    let token = &service.volumes.get(&name)?.token;
    Ok(json!({"volumeID": name, "name": name, "token": token, "domain": NOWHERE}).into())
}

pub async fn refuse() -> Failure {
    let instead = "its operator names them with --volume, and `Volume.connect(NAME)` opens one";
    Failure::unsupported("making or destroying a volume", instead)
}
