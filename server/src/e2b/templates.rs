//! The routes that describe, tag and delete the templates that clients have built.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, get, post};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::timestamp;
use super::listing::{AGENT_VERSION, Parameters, page};
use crate::blocking;
use crate::builds::{Built, DEFAULT_TAG, Status, split_tag};
use crate::failure::{Failure, Result};
use crate::request::{App, Id, Json, Reply};
use crate::service::{Service, untagged};

#[derive(Deserialize)]
struct Tagging {
    #[serde(alias = "target")]
    name: String,
    tags: Vec<String>,
}

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/v2/templates", get(list))
        .route("/v2/templates/{id}", get(info))
        .route("/templates/aliases/{alias}", get(exists))
        .route("/templates/tags", post(add_tags).delete(remove_tags))
        .route("/templates/{id}", delete(remove))
        .route("/templates/{id}/tags", get(tags))
        .route("/templates/{id}/builds", get(builds))
}

fn unknown(name: &str) -> Failure {
    Failure::not_found(format!("no client has built a template {name:?}"))
}

/// The builds that are kept, and the recent ones that have not succeeded, the oldest first.
fn history(service: &Service, name: &str) -> Result<Vec<(Built, Status)>> {
    let jobs =
        service.builds.jobs_of(name).into_iter().map(|job| (job.built.clone(), job.status()));
    let mut all = Vec::from_iter(jobs.filter(|(_, status)| *status != Status::Ready));
    let kept = service.builds.catalog.builds_of(name);
    all.retain(|(built, _)| kept.iter().all(|it| it.id != built.id));
    all.extend(kept.into_iter().map(|built| (built, Status::Ready)));
    all.sort_by_key(|(built, _)| built.created);
    if all.is_empty() { Err(unknown(name)) } else { Ok(all) }
}

fn describe_build((built, status): &(Built, Status)) -> Value {
    let tags = Vec::from_iter(built.tags.keys().filter(|_| *status == Status::Ready));
    let mut build = json!({
        "buildID": built.id, "status": status.name(), "tags": tags,
        "createdAt": timestamp(built.created),
        "updatedAt": timestamp(built.finished.unwrap_or(built.created)),
        "cpuCount": built.cpus.unwrap_or(1), "memoryMB": built.memory >> 20, "diskSizeMB": built.disk >> 20,
        "envdVersion": AGENT_VERSION,
    });
    built.finished.into_iter().for_each(|time| build["finishedAt"] = timestamp(time).into());
    build
}

/// It has the fields of both the listing and a single template.
fn describe(service: &Service, name: &str) -> Result<Value> {
    let all = history(service, name)?;
    let mut usual = all.iter().filter(|(built, _)| built.tags.contains_key(DEFAULT_TAG));
    let latest = usual.clone().next_back().unwrap_or(&all[all.len() - 1]);
    let default = usual.rfind(|(_, status)| *status == Status::Ready);
    let mut template = describe_build(default.unwrap_or(latest));
    let own = json!({
        "templateID": name, "names": [name], "aliases": [name], "public": false, "isDefault": false,
        "createdAt": timestamp(all[0].0.created), "createdBy": null,
        "buildStatus": latest.1.name(), "buildCount": all.len(),
        // Clients need these, which are not counted.
        "spawnCount": 0, "lastSpawnedAt": null,
    });
    own.as_object().into_iter().flatten().for_each(|(key, value)| template[key] = value.clone());
    default.into_iter().for_each(|build| template["defaultBuild"] = describe_build(build));
    Ok(template)
}

async fn list(State(service): App, RawQuery(query): RawQuery) -> Result<Response> {
    let names = BTreeSet::from_iter(service.builds.catalog.all().into_iter().map(|it| it.name));
    let items =
        names.into_iter().filter_map(|name| Some((name.clone(), describe(&service, &name).ok()?)));
    page(items.collect(), &Parameters::new(query), false)
}

async fn info(State(service): App, Id(name): Id) -> Reply {
    describe(&service, &name).map(Into::into)
}

async fn builds(State(service): App, Id(name): Id, RawQuery(query): RawQuery) -> Result<Response> {
    let query = Parameters::new(query);
    let asks_for = |filter, has: &dyn Fn(&str) -> bool| {
        query.one(filter).is_none_or(|it| it.split(',').any(has))
    };
    let fitting = history(&service, &name)?.into_iter().filter(|(built, status)| {
        asks_for("statuses", &|it| it == status.name())
            && asks_for("tags", &|it| *status == Status::Ready && built.tags.contains_key(it))
    });
    let items = fitting.map(|it| (timestamp(it.0.created) + &it.0.id, describe_build(&it)));
    page(items.collect(), &query, true)
}

/// Whatever a sandbox can be started from exists, and so does a template that has only other tags.
async fn exists(State(service): App, Id(text): Id) -> Reply {
    blocking(move || {
        let is_there = match split_tag(&text) {
            (name, None) => service.is_reserved(name),
            _ => service.builds.catalog.find(&text)?.is_some(),
        };
        match is_there
            || service.is_operators(untagged(&text))
            || service.snapshots.has(untagged(&text))
        {
            true => Ok(json!({"templateID": split_tag(&text).0, "public": false}).into()),
            false => Err(Failure::not_found(format!("there is no template {text:?}"))),
        }
    })
    .await
}

async fn tags(State(service): App, Id(name): Id) -> Reply {
    let ready =
        history(&service, &name)?.into_iter().filter(|(_, status)| *status == Status::Ready);
    let describe = |(Built { id, tags, .. }, _)| {
        let describe =
            move |(tag, time)| json!({"tag": tag, "buildID": id, "createdAt": timestamp(time)});
        tags.into_iter().map(describe)
    };
    Ok(Value::from_iter(ready.flat_map(describe)).into())
}

async fn add_tags(
    State(service): App,
    Json(Tagging { name, tags }): Json<Tagging>,
) -> Result<(StatusCode, axum::Json<Value>)> {
    let target = service.builds.catalog.find(&name)?.ok_or_else(|| unknown(&name))?;
    blocking(move || {
        let mut added = Err(unknown(&name));
        service.builds.retag(&target.name, |built| {
            if built.id == target.id {
                added = built.add_tags(&tags, SystemTime::now());
            }
        })?;
        added.and(Ok((StatusCode::CREATED, json!({"buildID": target.id, "tags": tags}).into())))
    })
    .await
}

async fn remove_tags(State(service): App, Json(it): Json<Tagging>) -> Result<StatusCode> {
    history(&service, &it.name)?;
    let remove = move || {
        service.builds.retag(&it.name, |built| built.tags.retain(|tag, _| !it.tags.contains(tag)))
    };
    blocking(remove).await.and(Ok(StatusCode::NO_CONTENT))
}

/// E2B has one route for templates and snapshots.
async fn remove(State(service): App, Id(name): Id) -> Result<StatusCode> {
    let remove = move || match service.builds.remove(&name)? {
        true => Ok(()),
        false => service.remove_snapshot(untagged(&name)),
    };
    blocking(remove).await.and(Ok(StatusCode::NO_CONTENT))
}
