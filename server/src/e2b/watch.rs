//! Watching a folder, by comparing its listings. That needs no program in the guest, and misses
//! what comes and goes between two looks.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use thawbox::{Entry, EntryKind};

use super::connect::{self, Framed};
use super::filesystem::list_folder;
use super::{AsUser, Opened};
use crate::failure::{Failure, Result};
use crate::guest::{Guest, MAX_WATCHERS};
use crate::request::Json;
use crate::service::Service;
use crate::{lock, random};

const INTERVAL: Duration = Duration::from_millis(200);

const MAX_NAMES: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watch {
    path: String,
    recursive: bool,
    watcher_id: String,
}

struct Watcher {
    folder: PathBuf,
    depth: u32,
    seen: BTreeMap<Vec<u8>, Entry>,
    _place: crate::admission::Place,
}

type Shared = Arc<tokio::sync::Mutex<Watcher>>;

/// Those that clients poll, each with its sandbox.
#[derive(Default)]
pub struct Watchers(Mutex<HashMap<String, (Weak<Guest>, Shared)>>);

impl Watchers {
    fn get(&self, guest: &Arc<Guest>, id: &str) -> Result<Shared> {
        let found =
            lock(&self.0).get(id).filter(|(it, _)| it.as_ptr() == Arc::as_ptr(guest)).cloned();
        found
            .map(|(_, it)| it)
            .ok_or_else(|| Failure::not_found(format!("there is no watcher {id:?}")))
    }

    /// Forgets those whose sandbox has gone.
    pub fn trim(&self) {
        lock(&self.0).retain(|_, (guest, _)| guest.strong_count() > 0);
    }
}

impl Watcher {
    async fn new(AsUser(guest, user): &AsUser, watch: &Watch) -> Result<Self> {
        let depth = if watch.recursive { u32::MAX } else { 1 };
        let _place = guest.watchers.clone().try_acquire_owned().map_err(|_| {
            Failure::invalid(format!("a sandbox can have {MAX_WATCHERS} watchers; stop some"))
        })?;
        let mut watcher =
            Self { folder: user.resolve(&watch.path), depth, seen: BTreeMap::new(), _place };
        watcher.look(guest).await?;
        Ok(watcher)
    }

    /// The events since the last look.
    async fn look(&mut self, guest: &Arc<Guest>) -> Result<Vec<Value>> {
        let (folder, depth) = (self.folder.clone(), self.depth);
        let entries = guest.call(move |_, view| list_folder(view, &folder, depth)).await?;
        if entries.len() > MAX_NAMES {
            return Err(Failure::invalid(format!("a watched folder can hold {MAX_NAMES} names")));
        }
        let now = entries.into_iter().map(|mut it| (std::mem::take(&mut it.path), it)).collect();
        let (mut before, mut events) = (std::mem::replace(&mut self.seen, now), Vec::new());
        let mut note = |name: &[u8], kind: &str| {
            events.push(json!({"name": String::from_utf8_lossy(name), "type": format!("EVENT_TYPE_{kind}")}));
        };
        for (name, entry) in &self.seen {
            let earlier = before.remove(name);
            let is_written = match (&earlier, &entry.kind) {
                (None, EntryKind::File { size }) => *size > 0,
                (Some(it), EntryKind::File { .. }) => {
                    (it.modified, &it.kind) != (entry.modified, &entry.kind)
                }
                _ => false,
            };
            let changes = [
                ("CREATE", earlier.is_none()),
                ("WRITE", is_written),
                ("CHMOD", earlier.is_some_and(|it| it.mode != entry.mode)),
            ];
            changes.iter().filter(|(_, is_so)| *is_so).for_each(|(kind, _)| note(name, kind));
        }
        before.keys().for_each(|name| note(name, "REMOVE"));
        Ok(events)
    }
}

pub async fn follow(user: AsUser, Framed(watch): Framed<Watch>) -> Result<Response> {
    let watcher = Watcher::new(&user, &watch).await?;
    let looks = stream::unfold((watcher, user.0), async |(mut watcher, guest)| {
        tokio::time::sleep(INTERVAL).await;
        let messages = match watcher.look(&guest).await {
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

type Answer = Result<axum::Json<Value>>;

pub async fn create(
    State(service): State<Arc<Service>>,
    user: AsUser,
    Json(watch): Json<Watch>,
) -> Answer {
    let (watcher, id, guest) =
        (Watcher::new(&user, &watch).await?, random::name()?, Arc::downgrade(&user.0));
    lock(&service.watchers.0).insert(id.clone(), (guest, Arc::new(watcher.into())));
    Ok(json!({"watcherId": id}).into())
}

pub async fn poll(
    State(service): State<Arc<Service>>,
    Opened(guest): Opened,
    Json(watch): Json<Watch>,
) -> Answer {
    let watcher = service.watchers.get(&guest, &watch.watcher_id)?;
    let events = watcher.lock().await.look(&guest).await?;
    Ok(json!({"events": events}).into())
}

pub async fn remove(
    State(service): State<Arc<Service>>,
    Opened(guest): Opened,
    Json(watch): Json<Watch>,
) -> Answer {
    service.watchers.get(&guest, &watch.watcher_id)?;
    lock(&service.watchers.0).remove(&watch.watcher_id);
    Ok(json!({}).into())
}
