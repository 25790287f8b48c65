//! `/v1`: one job a request, in a fresh sandbox or a lasting one. `openapi.json` describes it.

mod answer;
mod outbox;
mod user;
mod work;

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use thawbox::Template;
use thawbox_jobs::{Job, Message, upload};

use self::answer::{Runs, answer};
use self::work::{Upload, Work};
use crate::failure::{Failure, Result};
use crate::request::{self, App, Id, Json, Query, Reply, SMALL};
use crate::service::Service;
use crate::spool::{JSON, Spool};
use crate::{auth, blocking};

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/v1/run", post(run))
        .route("/v1/run/message", post(message))
        .route("/v1/sandboxes/{id}/run", post(run_in_lasting))
        .route_layer(Extension(Runs::default()))
        .route("/v1/limits", get(limits))
        .route("/v1/sandboxes/{id}/limits", get(limits_of_lasting))
        .route("/v1/openapi.json", get((JSON, include_str!("../../openapi.json"))))
}

async fn run(
    State(service): App,
    Extension(runs): Extension<Runs>,
    request: Request,
) -> Result<Response> {
    let body = Received::from(&service, request).await?;
    // Taken before the body is parsed, so that only so many are in memory.
    let permit = service.admission.enter()?;
    let (request, upload) = body.parse().await?;
    if request.user.is_some() {
        return Err(Failure::invalid("only a run in a lasting sandbox can choose its `user`"));
    }
    let pool = service.find_pool(request.template.as_deref().unwrap_or(Template::DEFAULT)).await?;
    let settings = pool.template().settings();
    let memory = service.check_memory(request.memory(settings), pool.template())?;
    service.check_disk(request.job.disk, memory, pool.template())?;
    service.check_cpus(request.job.cpus, pool.template())?;
    let options = request.options(settings);
    let work = Work::new(request, upload, settings, None, service.config.max_timeout)?;
    answer(service, runs, work, permit, |work| pool.spawn(options, |it| work(it))).await
}

async fn run_in_lasting(
    State(service): App,
    Extension(runs): Extension<Runs>,
    Id(id): Id,
    request: Request,
) -> Result<Response> {
    let sandbox = service.sandboxes.get(&id)?;
    let body = Received::from(&service, request).await?;
    let (record, guest) = (sandbox.record(), service.reach(sandbox).await?);
    let permit = guest.processes.enter()?;
    let (mut request, upload) = body.parse().await?;
    let Job { memory, disk, cpus, .. } = request.job;
    if request.template.is_some() || memory.or(disk).is_some() || cpus.is_some() {
        let what = "a sandbox that runs keeps its `template`, `memory`, `disk` and `cpus`";
        return Err(Failure::invalid(what));
    }
    (request.job.memory, request.job.disk) = (Some(record.memory), Some(record.room()));
    let ids = user::take_on(&guest, &mut request).await?;
    for (name, value) in &guest.env {
        request.job.env.entry(name.into()).or_insert_with(|| value.into());
    }
    let longest = service.config.max_timeout;
    let mut work = Work::new(request, upload, &guest.settings, Some(guest.clone()), longest)?;
    ids.into_iter().for_each(|(uid, gid)| work.runner.run_as(uid, gid));
    answer(service, runs, work, permit, |work| guest.sandbox.spawn(work)).await
}

async fn message(
    Extension(runs): Extension<Runs>,
    headers: HeaderMap,
    Json(message): Json<Message, { 8 << 20 }>,
) -> Result<StatusCode> {
    let id = auth::text(&headers, "e2b-sandbox-id").unwrap_or_default();
    runs.tell(id, message).await.and(Ok(StatusCode::NO_CONTENT))
}

/// The sandbox that a client has in mind.
#[derive(Deserialize)]
struct Planned {
    template: Option<String>,
    memory: Option<u64>,
    disk: Option<u64>,
}

/// Lets a client refuse files before it has sent any.
async fn limits(State(service): App, Query(planned): Query<Planned>) -> Reply {
    let pool = service.find_pool(planned.template.as_deref().unwrap_or(Template::DEFAULT)).await?;
    let memory = planned.memory.unwrap_or(pool.template().settings().memory);
    service.check_memory(memory, pool.template())?;
    Ok(describe_limits(
        &service,
        memory,
        service.check_disk(planned.disk, memory, pool.template())?,
    ))
}

async fn limits_of_lasting(State(service): App, Id(id): Id) -> Reply {
    let record = service.sandboxes.get(&id)?.record();
    Ok(describe_limits(&service, record.memory, record.room()))
}

fn describe_limits(service: &Service, memory: u64, disk: u64) -> axum::Json<Value> {
    json!({"max_upload": service.config.max_upload, "memory": memory, "disk": disk}).into()
}

/// A whole body.
struct Received {
    body: Spool,
    /// The job is only its first line.
    has_upload: bool,
}

impl Received {
    async fn from(service: &Service, request: Request) -> Result<Self> {
        service.answers.check_room()?;
        let kind = auth::text(request.headers(), header::CONTENT_TYPE.as_str());
        let has_upload = kind == Some(upload::TYPE);
        let body = request::receive(service, request, service.config.max_upload).await?;
        Ok(Self { body, has_upload })
    }

    async fn parse(self) -> Result<(thawbox_jobs::Request, Upload)> {
        let len = self.body.len();
        let parse = move || {
            let (mut body, mut json) =
                (BufReader::with_capacity(len.min(SMALL) as usize, self.body), Vec::new());
            let read = match self.has_upload {
                true => body.read_until(b'\n', &mut json),
                false => body.read_to_end(&mut json),
            };
            read.map_err(request::unreadable)?;
            let text = str::from_utf8(&json).map_err(|_| "it is not UTF-8".into());
            match text.and_then(thawbox_jobs::Request::parse) {
                Ok(request) => Ok((request, self.has_upload.then_some(body))),
                Err(reason) => Err(Failure::invalid(format!("cannot use the request: {reason}"))),
            }
        };
        if len < SMALL { parse() } else { blocking(parse).await }
    }
}
