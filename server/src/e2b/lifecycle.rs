//! The routes that start, change and end sandboxes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::extract::Domain;
use super::listing::summary;
use super::network;
use crate::blocking;
use crate::failure::{Failure, Result};
use crate::guest::Variables;
use crate::lasting::Lasting;
use crate::request::{App, Id, Json};
use crate::service::{NewSandbox, Pause, Service, untagged};
use crate::volumes::Mount;

const DEFAULT_TIMEOUT: u64 = 300;
const MAX_FORKS: usize = 100;

type Answer = Result<(StatusCode, axum::Json<Value>)>;

/// Fields that it does not know are ignored, as clients add them from release to release. `mcp` needs
/// nothing of the server: the client itself starts the gateway that the template must have.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Create {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u64>,
    #[serde(rename = "memoryMB")]
    memory: Option<u32>,
    #[serde(rename = "diskSizeMB")]
    disk: Option<u32>,
    cpu_count: Option<u32>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<Variables>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<Switch>,
    paused_retention_seconds: Option<u64>,
    #[serde(rename = "allow_internet_access")]
    allows_internet: Option<bool>,
    network: Option<network::Wanted>,
    iam: Option<Value>,
    volume_mounts: Option<Vec<Mount>>,
}

#[derive(Deserialize)]
struct Switch {
    enabled: bool,
}

/// The body of any request about a sandbox that exists.
#[derive(Deserialize)]
pub struct Change {
    #[serde(alias = "duration")]
    timeout: Option<u64>,
    memory: Option<bool>,
    count: Option<usize>,
    name: Option<String>,
}

impl Create {
    fn check(&self) -> Result<()> {
        if self.iam.as_ref().is_some_and(is_set) {
            let instead = "the server's --policy decides what sandboxes can reach";
            return Err(Failure::unsupported("`iam`", instead));
        }
        let is_bad = |(name, value): &(&String, &String)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        };
        let bad = self.env_vars.iter().flatten().find(is_bad);
        bad.map_or(Ok(()), |(name, _)| {
            Err(Failure::invalid(format!("the variable {name:?} has a bad name or value")))
        })
    }
}

impl Change {
    fn timeout(&self) -> Option<Duration> {
        self.timeout.map(Duration::from_secs)
    }

    fn keeps_memory(&self) -> bool {
        self.memory != Some(false)
    }
}

/// Whether a field asks for anything. Clients send some with no content.
pub fn is_set(value: &Value) -> bool {
    ![json!(null), json!(false), json!([]), json!({})].contains(value)
}

pub async fn create(State(service): App, domain: Domain, Json(create): Json<Create>) -> Answer {
    create.check()?;
    let usual = Duration::from_secs(DEFAULT_TIMEOUT).min(service.config.max_timeout);
    let wanted = NewSandbox {
        template: create.template.unwrap_or_else(|| "base".into()),
        timeout: create.timeout.map_or(usual, Duration::from_secs),
        cpus: create.cpu_count,
        memory: create.memory.map(|mebibytes| u64::from(mebibytes) << 20),
        disk: create.disk.map(|mebibytes| u64::from(mebibytes) << 20),
        volumes: create.volume_mounts.unwrap_or_default(),
        metadata: create.metadata.unwrap_or_default(),
        env: create.env_vars.unwrap_or_default(),
        network: create.network.unwrap_or_default().into_rules(create.allows_internet, &service)?,
        auto_pause: create.auto_pause.unwrap_or_default(),
        auto_pause_drops_memory: create.auto_pause_memory == Some(false),
        auto_resume: create.auto_resume.is_some_and(|switch| switch.enabled),
        retention: create.paused_retention_seconds.map(Duration::from_secs),
    };
    let permit = service.admission.enter()?;
    let sandbox = blocking(move || service.create(wanted, permit)).await?;
    Ok((StatusCode::CREATED, summary(&sandbox.record(), &domain).into()))
}

pub async fn kill(State(service): App, Id(id): Id) -> Result<StatusCode> {
    step(service, &id, Service::kill).await.and(Ok(StatusCode::NO_CONTENT))
}

pub async fn connect(
    State(service): App,
    Id(id): Id,
    domain: Domain,
    Json(change): Json<Change>,
) -> Answer {
    step(service, &id, move |service, sandbox| {
        let was_paused = service.resume(sandbox, change.timeout(), change.keeps_memory())?;
        Ok((
            if was_paused { StatusCode::CREATED } else { StatusCode::OK },
            summary(&sandbox.record(), &domain).into(),
        ))
    })
    .await
}

pub async fn resume(service: App, id: Id, domain: Domain, change: Json<Change>) -> Answer {
    match connect(service, id, domain, change).await? {
        (StatusCode::OK, _) => Err(Failure::conflict("the sandbox runs already")),
        resumed => Ok(resumed),
    }
}

pub async fn pause(
    State(service): App,
    Id(id): Id,
    Json(change): Json<Change>,
) -> Result<StatusCode> {
    let pause = if change.keeps_memory() { Pause::WithMemory } else { Pause::WithoutMemory };
    step(service, &id, move |service, sandbox| service.pause(sandbox, pause))
        .await
        .and(Ok(StatusCode::NO_CONTENT))
}

pub async fn set_timeout(
    State(service): App,
    Id(id): Id,
    Json(change): Json<Change>,
) -> Result<StatusCode> {
    let timeout = change.timeout().ok_or_else(|| Failure::invalid("`timeout` is missing"))?;
    service
        .set_timeout(&*awake(&service, &id).await?, timeout, true)
        .and(Ok(StatusCode::NO_CONTENT))
}

pub async fn refresh(
    State(service): App,
    Id(id): Id,
    Json(change): Json<Change>,
) -> Result<StatusCode> {
    let sandbox = awake(&service, &id).await?;
    let timeout = change.timeout().unwrap_or_else(|| sandbox.record().timeout);
    service.set_timeout(&sandbox, timeout, false).and(Ok(StatusCode::NO_CONTENT))
}

pub async fn fork(
    State(service): App,
    Id(id): Id,
    domain: Domain,
    Json(change): Json<Change>,
) -> Answer {
    let count = Some(change.count.unwrap_or(1)).filter(|count| (1..=MAX_FORKS).contains(count));
    let count =
        count.ok_or_else(|| Failure::invalid(format!("`count` must be from 1 to {MAX_FORKS}")))?;
    awake(&service, &id).await?;
    let copies = step(service, &id, move |service, sandbox| {
        service.fork(sandbox, count, change.timeout().unwrap_or_else(|| sandbox.record().timeout))
    });
    let describe = |copy: &Result<Arc<Lasting>>| match copy {
        Ok(sandbox) => json!({"sandbox": summary(&sandbox.record(), &domain)}),
        Err(failure) => json!({"error": failure.to_json()}),
    };
    Ok((StatusCode::CREATED, Value::from_iter(copies.await?.iter().map(describe)).into()))
}

pub async fn snapshot(State(service): App, Id(id): Id, Json(change): Json<Change>) -> Answer {
    awake(&service, &id).await?;
    let (keeps_memory, name) = (change.keeps_memory(), change.name.map(|it| untagged(&it).into()));
    let stored =
        step(service, &id, move |service, sandbox| service.snapshot(sandbox, name, keeps_memory));
    let name = stored.await?;
    Ok((StatusCode::CREATED, json!({"snapshotID": name, "names": [name]}).into()))
}

pub async fn step<T: Send + 'static>(
    service: Arc<Service>,
    id: &str,
    step: impl FnOnce(&Service, &Lasting) -> Result<T> + Send + 'static,
) -> Result<T> {
    let sandbox = service.sandboxes.get(id)?;
    blocking(move || step(&service, &sandbox)).await
}

/// To these routes, a sandbox that stays paused is one that is not found.
async fn awake(service: &Arc<Service>, id: &str) -> Result<Arc<Lasting>> {
    let sandbox = service.sandboxes.get(id)?;
    match service.reach(sandbox.clone()).await {
        Err(failure) if failure.status == StatusCode::BAD_GATEWAY => {
            Err(Failure::not_found(failure.message))
        }
        reached => reached.and(Ok(sandbox)),
    }
}
