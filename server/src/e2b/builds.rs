//! The routes by which a client builds a template.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::{get, post, put};
use serde::Deserialize;
use serde_json::{Value, json};
use thawbox::Settings;

use super::connect::timestamp;
use crate::builds::{Built, DEFAULT_TAG, Job, LogEntry, Plan, Status, split_tag};
use crate::failure::{Failure, Result};
use crate::request::{self, App, Json, Query, Reply};
use crate::service::Service;
use crate::{auth, blocking, random};

/// What the paths of uploads start with. Clients send no key there, so each has a token.
pub const UPLOADS: &str = "/template-files/";

const MAX_ENTRIES: usize = 100;

type Answer = Result<(StatusCode, axum::Json<Value>)>;

#[derive(Deserialize)]
pub struct Wanted {
    name: Option<String>,
    alias: Option<String>,
    tags: Option<Vec<String>>,
    #[serde(rename = "cpuCount")]
    cpus: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory: Option<u32>,
    #[serde(rename = "minFreeDiskMb")]
    disk: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    logs_offset: Option<usize>,
    limit: Option<usize>,
}

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/v3/templates", post(request))
        .route("/templates/{id}/files/{hash}", get(offer_upload))
        .route("/v2/templates/{id}/builds/{build}", post(start))
        .route("/templates/{id}/builds/{build}/status", get(status))
}

pub fn upload_routes() -> Router<Arc<Service>> {
    Router::new().route("/template-files/{id}/{token}/{hash}", put(upload))
}

impl Wanted {
    fn into_built(self, service: &Service) -> Result<Built> {
        let (config, mebibytes) = (&service.config, |count| u64::from(count) << 20);
        let text = self.name.or(self.alias).ok_or_else(|| Failure::invalid("`name` is missing"))?;
        let (name, tag) = split_tag(&text);
        let mut tags = Vec::from_iter(self.tags.into_iter().flatten().chain(tag.map(String::from)));
        tags.extend(tags.is_empty().then(|| DEFAULT_TAG.into()));

        let most = config.max_memory.min(service.totals.memory.bytes);
        let memory = self.memory.map_or(Settings::USUAL_MEMORY.min(most), mebibytes);
        let disk = self.disk.map_or(0, mebibytes).max(Settings::USUAL_DISK.min(config.max_disk));
        for (what, bytes, most) in [("memory", memory, most), ("disk", disk, config.max_disk)] {
            if bytes > most {
                let most = most >> 20;
                let message = format!("a template can have at most {most} MiB of {what} here");
                return Err(Failure::invalid(format!("{message} (--max-{what})")));
            }
        }
        let (id, name, created) = (random::uuid()?, name.into(), SystemTime::now());
        // E2B's clients ask for two unless they are told otherwise, so more than there are is no error.
        let cpus = self.cpus.map(|count| count.clamp(1, config.most_cpus()));
        let mut built =
            Built { id, name, tags: [].into(), created, finished: None, memory, disk, cpus };
        // Of two builds for one tag, the one that was requested later gets it.
        built.add_tags(&tags, created).and(Ok(built))
    }
}

async fn request(State(service): App, Json(wanted): Json<Wanted>) -> Answer {
    if service.config.builds.max_running == 0 {
        let message = "this server builds no templates (--max-builds 0)";
        return Err(Failure::new(StatusCode::FORBIDDEN, message));
    }
    let (cpus, built) = (wanted.cpus, wanted.into_built(&service)?);
    let job = Job::new(built, random::token()?);
    if let Some(most) = job.built.cpus.filter(|_| cpus > job.built.cpus) {
        job.log(
            "warn",
            &format!("the template gets {most} CPUs, the most that this server allows"),
        );
    }
    let add = move || service.check_new_build(&job.built).map(|()| service.builds.add(job));
    let job = blocking(add).await?;
    let Built { id, name, tags, .. } = &job.built;
    let tags = Vec::from_iter(tags.keys());
    let answer = json!({"templateID": name, "buildID": id, "public": false, "names": [name], "aliases": [name], "tags": tags});
    Ok((StatusCode::ACCEPTED, answer.into()))
}

async fn offer_upload(
    State(service): App,
    Path((name, hash)): Path<(String, String)>,
    headers: HeaderMap,
) -> Answer {
    let job = service.builds.jobs_of(&name).into_iter().rfind(|job| job.status().is_waiting());
    let job = job.ok_or_else(|| Failure::not_found(format!("no build of {name:?} is waiting")))?;
    let is_secure = auth::text(&headers, "x-forwarded-proto") == Some("https");
    let host = auth::text(&headers, header::HOST.as_str()).unwrap_or_default();
    let scheme = if is_secure { "https" } else { "http" };
    let url = format!("{scheme}://{host}{UPLOADS}{name}/{}/{hash}", job.token);
    let file = blocking(move || service.builds.uploads.open(&hash)).await?;
    Ok((StatusCode::CREATED, json!({"present": file.is_some(), "url": url}).into()))
}

async fn upload(
    State(service): App,
    Path((name, token, hash)): Path<(String, String, String)>,
    request: Request,
) -> Result<()> {
    // The token may be that of another build of this name, which has been started since.
    let jobs = service.builds.jobs_of(&name);
    if !jobs.iter().any(|job| auth::is_secret(&token, &job.token))
        || !jobs.iter().any(|job| job.status().is_waiting())
    {
        return Err(Failure::new(StatusCode::UNAUTHORIZED, "no build is waiting for this upload"));
    }
    let body = request::receive(&service, request, service.config.max_upload).await?;
    blocking(move || {
        let (len, totals) = (body.len(), &service.totals);
        if len > totals.disk.room(&totals.group)? {
            let message = "the server has no room for the upload (--total-disk)";
            return Err(Failure::new(StatusCode::INSUFFICIENT_STORAGE, message));
        }
        service.builds.uploads.add(&hash, body, len)
    })
    .await
}

async fn start(
    State(service): App,
    Path((name, id)): Path<(String, String)>,
    Json(plan): Json<Plan>,
) -> Result<StatusCode> {
    let job = service.builds.job(&name, &id)?;
    service.start_build(job, plan).and(Ok(StatusCode::ACCEPTED))
}

async fn status(
    State(service): App,
    Path((name, id)): Path<(String, String)>,
    Query(page): Query<Page>,
) -> Reply {
    let limit = page.limit.unwrap_or(MAX_ENTRIES).min(MAX_ENTRIES);
    let (status, entries) = match service.builds.job(&name, &id) {
        Ok(job) => job.report(page.logs_offset.unwrap_or(0), limit),
        // Its log has not outlasted a restart, or later builds.
        Err(_) if service.builds.catalog.name_of(&id).as_ref() == Some(&name) => {
            (Status::Ready, Vec::new())
        }
        Err(unknown) => return Err(unknown),
    };
    let describe = |LogEntry { time, level, step, message }| json!({"timestamp": timestamp(time), "level": level, "step": step, "message": message});
    let entries = Vec::from_iter(entries.into_iter().map(describe));
    let mut answer = json!({"templateID": name, "buildID": id, "status": status.name(), "logs": [], "logEntries": entries});
    if let Status::Failed { step, message } = status {
        answer["reason"] = json!({"step": step, "message": message});
    }
    Ok(answer.into())
}
