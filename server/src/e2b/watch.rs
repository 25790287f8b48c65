//! `WatchDir` and its kin: the changes in a folder, as a stream or by polling.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{self, Framed};
use super::extract::{AsUser, Opened};
use super::filesystem::list_folder;
use crate::failure::Result;
use crate::guest::{Guest, Watcher};
use crate::request::{Json, Reply};

const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watch {
    path: String,
    recursive: bool,
    watcher_id: String,
}

async fn start(AsUser(guest, user): &AsUser, watch: &Watch) -> Result<Watcher> {
    let depth = if watch.recursive { u32::MAX } else { 1 };
    let mut watcher = guest.watchers.open(user.resolve(&watch.path), depth)?;
    look(&mut watcher, guest).await.and(Ok(watcher))
}

/// The events since the last look.
async fn look(watcher: &mut Watcher, guest: &Arc<Guest>) -> Result<Vec<Value>> {
    let (folder, depth, mut events) = (watcher.folder.clone(), watcher.depth, Vec::new());
    let entries = guest.call(move |_, view| list_folder(view, &folder, depth)).await?;
    watcher.update(entries, |name, kind| {
        let (name, kind) = (String::from_utf8_lossy(name), format!("EVENT_TYPE_{kind}"));
        events.push(json!({"name": name, "type": kind}));
    })?;
    Ok(events)
}

pub async fn follow(user: AsUser, Framed(watch): Framed<Watch>) -> Result<Response> {
    let watcher = start(&user, &watch).await?;
    let looks = stream::unfold((watcher, user.0), async |(mut watcher, guest)| {
        tokio::time::sleep(INTERVAL).await;
        let messages = match look(&mut watcher, &guest).await {
            Ok(events) => {
                events.into_iter().map(|event| Ok(json!({"filesystem": event}))).collect()
            }
            Err(failure) => vec![Err(failure)],
        };
        Some((stream::iter(messages), (watcher, guest)))
    });
    let messages = stream::iter([Ok(json!({"start": {}}))]).chain(looks.flatten());
    Ok(connect::respond(messages, &json!({"keepalive": {}})))
}

pub async fn create(user: AsUser, Json(watch): Json<Watch>) -> Reply {
    let id = user.0.watchers.keep(start(&user, &watch).await?)?;
    Ok(json!({"watcherId": id}).into())
}

pub async fn poll(Extension(guest): Opened, Json(watch): Json<Watch>) -> Reply {
    let watcher = guest.watchers.get(&watch.watcher_id)?;
    let events = look(&mut *watcher.lock().await, &guest).await?;
    Ok(json!({"events": events}).into())
}

pub async fn remove(Extension(guest): Opened, Json(watch): Json<Watch>) -> Reply {
    guest.watchers.remove(&watch.watcher_id).and(Ok(json!({}).into()))
}
