//! The routes that describe sandboxes and snapshots.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::connect::timestamp;
use super::extract::Domain;
use crate::blocking;
use crate::failure::{Failure, Result};
use crate::lasting::{Lasting, Record, Sample};
use crate::request::{App, Id};
use crate::service::untagged;

/// Clients use what this version of E2B's agent has: a default user, closing standard input, plain and
/// compressed uploads, file metadata, and entries in watchers' events.
pub const AGENT_VERSION: &str = "0.6.4";

const DEFAULT_PAGE: usize = 100;

/// What a client needs in order to use a sandbox.
pub fn summary(record: &Record, domain: &Domain) -> Value {
    // Some of the clients' calls send only the second token.
    let mut summary = identity(record);
    summary["domain"] = domain.0.as_str().into();
    summary["envdAccessToken"] = record.token.as_str().into();
    summary["trafficAccessToken"] = record.token.as_str().into();
    summary
}

fn identity(record: &Record) -> Value {
    let node = record.id.split('-').next();
    json!({"sandboxID": record.id, "templateID": record.template, "alias": record.template, "clientID": node, "envdVersion": AGENT_VERSION})
}

fn details(sandbox: &Lasting, record: &Record, mut start: Value) -> Value {
    let rules = record.network.rules();
    let more = json!({
        "state": state(sandbox, record),
        "startedAt": timestamp(record.started_at),
        "endAt": timestamp(record.end_at),
        "expiresAt": record.expires_at.filter(|_| !record.is_interrupted).map(timestamp),
        "pausedRetentionSeconds": record.retention.map(|time| time.as_secs()),
        "cpuCount": record.cpu_count(),
        "memoryMB": record.memory >> 20,
        "diskSizeMB": record.room() >> 20,
        "metadata": record.metadata,
        "volumeMounts": record.volumes,
        "network": super::network::describe(&rules),
        "allowInternetAccess": rules.egress.is_offline.then_some(false),
        "lifecycle": {"autoResume": record.auto_resume, "onTimeout": if record.auto_pause { "pause" } else { "kill" }},
    });
    if let (Some(fields), Value::Object(more)) = (start.as_object_mut(), more) {
        fields.extend(more);
    }
    start
}

/// A restart of the server is nothing that a client needs to know of.
fn state(sandbox: &Lasting, record: &Record) -> &'static str {
    let is_within_time = record.is_interrupted && record.end_at > SystemTime::now();
    if sandbox.guest().is_some() || is_within_time { "running" } else { "paused" }
}

pub async fn info(State(service): App, Id(id): Id, domain: Domain) -> Result<Json<Value>> {
    let sandbox = service.sandboxes.get(&id)?;
    let record = sandbox.record();
    Ok(details(&sandbox, &record, summary(&record, &domain)).into())
}

/// What the sandbox has used, from `start` to `end`. Both are seconds since 1970, and are included.
pub async fn metrics(
    State(service): App,
    Id(id): Id,
    RawQuery(query): RawQuery,
) -> Result<Json<Value>> {
    let (sandbox, query) = (service.sandboxes.get(&id)?, Parameters::new(query));
    let bound = |name| {
        let refusal =
            || Failure::invalid(format!("`{name}` must be a number of seconds since 1970"));
        query.one(name).map(|text| text.parse().map_err(|_| refusal())).transpose()
    };
    let wanted = bound("start")?.unwrap_or(0)..=bound("end")?.unwrap_or(u64::MAX);
    let record = sandbox.record();
    let samples = blocking(move || Ok(sandbox.samples())).await?;
    let fitting = samples.iter().filter(|sample| wanted.contains(&seconds_of(sample)));
    Ok(Value::from_iter(fitting.map(|sample| describe_sample(sample, &record))).into())
}

/// What each of the named sandboxes uses now, if it runs.
pub async fn latest_metrics(State(service): App, RawQuery(query): RawQuery) -> Result<Json<Value>> {
    let latest = move || {
        let query = Parameters::new(query);
        let ids = BTreeSet::from_iter(query.all("sandbox_ids").flat_map(|list| list.split(',')));
        let named = ids.into_iter().flat_map(|id| service.sandboxes.get(id));
        let described = named.filter(|it| it.guest().is_some()).filter_map(|sandbox| {
            Some((
                sandbox.id.clone(),
                describe_sample(sandbox.samples().last()?, &sandbox.record()),
            ))
        });
        Ok(json!({"sandboxes": Value::from_iter(described)}).into())
    };
    blocking(latest).await
}

fn seconds_of(sample: &Sample) -> u64 {
    sample.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn describe_sample(sample: &Sample, record: &Record) -> Value {
    let Sample { time, cpu_share, memory, disk, .. } = *sample;
    json!({
        "timestamp": timestamp(time), "timestampUnix": seconds_of(sample),
        "cpuCount": record.cpu_count(),
        "cpuUsedPct": (cpu_share / f64::from(record.cpu_count())).min(1.0) * 100.0,
        "memUsed": memory, "memTotal": record.memory, "memCache": 0,
        "diskUsed": record.disk.map_or(memory, |_| disk), "diskTotal": record.room(),
    })
}

/// The older listing, which has no pages and no paused sandboxes.
pub async fn running(service: App, RawQuery(query): RawQuery) -> Result<Response> {
    let query = format!("state=running&limit={}&{}", usize::MAX, query.unwrap_or_default());
    sandboxes(service, RawQuery(Some(query))).await
}

pub async fn sandboxes(State(service): App, RawQuery(query): RawQuery) -> Result<Response> {
    let query = Parameters::new(query);
    let states = Vec::from_iter(query.all("state").flat_map(|list| list.split(',')));
    let started_after = query.one("startedAfter").map(parse_time).transpose()?;
    // Clients escape each name and value once more than the pairs need.
    let plain = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let wanted = Parameters::new(query.one("metadata").map(String::from)).0;
    let has = |record: &Record, (name, value): &(String, String)| {
        record.metadata.get(name) == Some(value)
            || record.metadata.get(&plain(name)) == Some(&plain(value))
    };
    let describe = |sandbox: Arc<Lasting>| {
        let record = sandbox.record();
        let fits = (states.is_empty() || states.contains(&state(&sandbox, &record)))
            && started_after.is_none_or(|time| record.started_at >= time)
            && query.one("template").is_none_or(|name| service.real_name(name) == record.template)
            && wanted.iter().all(|pair| has(&record, pair));
        let key = format!("{}{}", timestamp(record.started_at), record.id);
        fits.then(|| (key, details(&sandbox, &record, identity(&record))))
    };
    let items = service.sandboxes.all().into_iter().filter_map(describe).collect();
    page(items, &query, query.one("order") != Some("asc"))
}

pub async fn snapshots(State(service): App, RawQuery(query): RawQuery) -> Result<Response> {
    let (query, all) =
        (Parameters::new(query), blocking(move || Ok(service.snapshots.all()?)).await?);
    let fitting = all.into_iter().filter(|it| {
        query.one("sandboxID").is_none_or(|id| id == it.sandbox)
            && query.one("name").is_none_or(|name| untagged(name) == it.name)
    });
    let items =
        fitting.map(|it| (it.name.clone(), json!({"snapshotID": it.name, "names": [it.name]})));
    page(items.collect(), &query, false)
}

/// A page's token is its last key, so nothing is skipped when earlier items go.
pub fn page(
    mut items: Vec<(String, Value)>,
    query: &Parameters,
    is_descending: bool,
) -> Result<Response> {
    let order = |a: &str, b: &str| if is_descending { b.cmp(a) } else { a.cmp(b) };
    let limit = query
        .one("limit")
        .map_or(Some(DEFAULT_PAGE), |text| text.parse().ok().filter(|&it| it > 0));
    let limit = limit.ok_or_else(|| Failure::invalid("`limit` must be a number above 0"))?;
    items.retain(|(key, _)| query.one("nextToken").is_none_or(|last| order(key, last).is_gt()));
    items.sort_by(|(a, _), (b, _)| order(a, b));
    let next = (items.len() > limit).then(|| [("x-next-token", items[limit - 1].0.clone())]);
    Ok((next, Json(Value::from_iter(items.into_iter().take(limit).map(|(_, item)| item))))
        .into_response())
}

fn parse_time(text: &str) -> Result<SystemTime> {
    let time = chrono::DateTime::parse_from_rfc3339(text).map(SystemTime::from);
    time.map_err(|_| Failure::invalid("`startedAfter` must be a time such as 2026-01-31T12:00:00Z"))
}

/// A query, in which a name may come several times.
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn new(query: Option<String>) -> Self {
        Self(form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect())
    }

    fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(key, value)| key == name && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    pub fn one(&self, name: &'static str) -> Option<&str> {
        self.all(name).next()
    }
}
