//! `WatchDir` and its kin: the changes in a folder, as a stream or by polling.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use axum::Extension;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use thawbox::{ChangeKind, FileChange, Session};
use tokio::sync::mpsc;

use super::connect::{self, Framed};
use super::entries::Describer;
use super::extract::{AsUser, Opened};
use super::filesystem::check_folder;
use crate::failure::Result;
use crate::guest::{Accounts, Watcher};
use crate::request::{Json, Reply};

/// `allowNetworkMounts` is not among these, since a volume can always be watched.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watch {
    path: String,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

async fn start(AsUser(guest, user): &AsUser, watch: Watch) -> Result<Watcher> {
    let folder = user.resolve(&watch.path);
    let started = guest.call(move |guest, view| {
        check_folder(view, &folder)?;
        guest.watch(view, folder, watch.recursive)
    });
    let mut watcher = started.await?;
    watcher.includes_entries = watch.include_entry;
    Ok(watcher)
}

/// The events since the last call.
fn take(
    watcher: &mut Watcher,
    view: &mut Session,
    accounts: &Accounts,
    waits: bool,
) -> Result<Vec<Value>> {
    let (changes, mut describer) = (watcher.take(view, waits)?, Describer::new(view, accounts));
    let describe = |FileChange { kind, path }| {
        let (name, is_there) = match kind {
            ChangeKind::Created => ("CREATE", true),
            ChangeKind::Written => ("WRITE", true),
            ChangeKind::Attributes => ("CHMOD", true),
            ChangeKind::Removed => ("REMOVE", false),
            ChangeKind::Renamed => ("RENAME", false),
        };
        let whole = watcher.folder.join(OsStr::from_bytes(&path));
        // It may have gone again, and the event still counts.
        let entry = (watcher.includes_entries && is_there).then(|| describer.at(&whole).ok());
        let (path, kind) = (String::from_utf8_lossy(&path), format!("EVENT_TYPE_{name}"));
        json!({"name": path, "type": kind, "entry": entry})
    };
    Ok(changes.into_iter().map(describe).collect())
}

pub async fn follow(user: AsUser, Framed(watch): Framed<Watch>) -> Result<Response> {
    let (mut watcher, accounts) = (start(&user, watch).await?, user.0.accounts().await?);
    // While a client is behind, the changes wait in the guest.
    let (sender, batches) = mpsc::channel(1);
    let task = user.0.sandbox.spawn(move |view| {
        loop {
            let batch = take(&mut watcher, view, &accounts, true);
            let is_last = batch.is_err();
            if sender.blocking_send(batch).is_err() || is_last {
                return Ok(());
            }
        }
    });
    let events = crate::stream::of(batches).flat_map(|batch| {
        let wrap = |event| Ok(json!({"filesystem": event}));
        stream::iter(batch.map_or_else(|it| vec![Err(it)], |it| it.into_iter().map(wrap).collect()))
    });
    // The task is dropped with the stream, which cancels it. It fails only if it gets no thread.
    let end = stream::once(task).filter_map(async |outcome| outcome.err().map(|it| Err(it.into())));
    let messages = stream::iter([Ok(json!({"start": {}}))]).chain(events).chain(end);
    Ok(connect::respond(messages, &json!({"keepalive": {}})))
}

pub async fn create(user: AsUser, Json(watch): Json<Watch>) -> Reply {
    let id = user.0.watchers.keep(start(&user, watch).await?)?;
    Ok(json!({"watcherId": id}).into())
}

pub async fn poll(Extension(guest): Opened, Json(watch): Json<Watch>) -> Reply {
    let mut watcher = guest.watchers.get(&watch.watcher_id)?.lock_owned().await;
    let accounts = guest.accounts().await?;
    let events = guest.call(move |_, view| take(&mut watcher, view, &accounts, false)).await?;
    Ok(json!({"events": events}).into())
}

pub async fn remove(Extension(guest): Opened, Json(watch): Json<Watch>) -> Reply {
    guest.watchers.remove(&watch.watcher_id).and(Ok(json!({}).into()))
}
