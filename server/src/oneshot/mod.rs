//! `/v1`: one job a request, in a fresh sandbox or a lasting one. `openapi.json` describes it.

mod work;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::FutureExt;
use thawbox::{Handle, Options, Sandbox, Task, Template};
use thawbox_jobs::{Event, Message, Request, to_line};
use tokio::sync::mpsc;

use self::work::Work;
use crate::admission::Place;
use crate::failure::{Failure, Result};
use crate::guest::Stdin;
use crate::request::{self, Id, Json, PATIENCE};
use crate::service::{Service, blocking};
use crate::{gate, lock, stream};

const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

/// A larger request is parsed on a thread that may block.
const SMALL: usize = 64 << 10;

/// The streamed runs, for their messages.
#[derive(Default)]
pub struct Runs(Mutex<HashMap<String, (Handle, Stdin)>>);

/// What is left to do once there is a sandbox.
type Errand = Box<dyn FnOnce(&mut Sandbox) -> thawbox::Result<Work> + Send>;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/v1/run", post(run))
        .route("/v1/run/message", post(message))
        .route("/v1/sandboxes/{id}/run", post(run_in_lasting))
        .route("/v1/openapi.json", get((JSON, include_str!("../../openapi.json"))))
}

async fn run(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    // Taken first, so that only so many bodies are in memory.
    let place = service.admission.enter()?;
    let request = read(&service, &headers, body).await?;
    let name = request.template.clone().unwrap_or_else(|| Template::DEFAULT.into());
    let pool = match service.pools.current(&name) {
        Some(pool) => pool,
        None => {
            let service = service.clone();
            blocking(move || service.pool(&name)).await?.0
        }
    };
    let work = Work::new(request, pool.template().settings(), service.config.max_timeout)?;
    let memory = service.check_memory(work.run.memory, pool.template())?;
    let options = Options::default().memory(memory).warm(work.is_code());
    answer(service, work, place, |errand| pool.spawn(options, errand)).await
}

async fn run_in_lasting(
    State(service): State<Arc<Service>>,
    Id(id): Id,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let sandbox = service.sandboxes.get(&id)?;
    let (memory, guest) = (sandbox.record().memory, service.reach(sandbox).await?);
    let place = guest.processes.enter()?;
    let mut request = read(&service, &headers, body).await?;
    if request.template.is_some() || request.job.memory.is_some() {
        return Err(Failure::invalid("a sandbox that runs keeps its `template` and `memory`"));
    }
    request.job.memory = Some(memory);
    for (name, value) in &guest.env {
        request.job.env.entry(name.clone()).or_insert_with(|| value.into());
    }
    let work = Work::new(request, &guest.settings, service.config.max_timeout)?;
    answer(service, work, place, |errand| guest.sandbox.spawn(errand)).await
}

async fn message(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    Json(message): Json<Message, { 8 << 20 }>,
) -> Result<StatusCode> {
    let id = gate::text(&headers, "e2b-sandbox-id").unwrap_or_default();
    let run = lock(&service.runs.0).get(id).cloned();
    let (handle, stdin) =
        run.ok_or_else(|| Failure::not_found(format!("no run has the id {id:?}")))?;
    let Message { stdin: input, end_stdin, signal, terminal, cancel } = message;
    signal.into_iter().for_each(|signal| handle.signal(signal));
    terminal.into_iter().for_each(|size| handle.resize(size));
    if cancel {
        handle.cancel();
    }
    if !input.0.is_empty() {
        stdin.write(input.0).await?;
    }
    if end_stdin {
        stdin.close().await;
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn read(service: &Service, headers: &HeaderMap, body: Body) -> Result<Request> {
    let limit = service.config.max_upload as usize;
    if gate::text(headers, "content-length")
        .and_then(|it| it.parse().ok())
        .is_some_and(|len: usize| len > limit)
    {
        return Err(request::too_large(limit));
    }
    let bytes = request::read(body, limit).await?;
    let is_small = bytes.len() < SMALL;
    let parse = move || {
        let parsed =
            str::from_utf8(&bytes).map_err(|_| "it is not UTF-8".into()).and_then(Request::parse);
        parsed.map_err(|reason| Failure::invalid(format!("cannot use the request: {reason}")))
    };
    if is_small { parse() } else { blocking(parse).await }
}

/// A client that goes away drops the task, which cancels the job.
async fn answer(
    service: Arc<Service>,
    mut work: Work,
    place: Place,
    spawn: impl FnOnce(Errand) -> Task<Work>,
) -> Result<Response> {
    if !work.is_streamed() {
        let task = spawn(Box::new(move |sandbox| {
            work.carry_out(sandbox, None, &|_| Ok(()));
            drop(place);
            Ok(work)
        }));
        return Ok((JSON, to_line(&task.await?.answer())).into_response());
    }

    let (id, (lines, receiver)) = (service.new_id()?, mpsc::channel(16));
    let line = |event: Event| to_line(&event).into_bytes();
    let _ = lines.try_send(line(Event::Id(id.clone())));
    let (input, stdin, first) = match work.open_stdin() {
        Some((input, writer, first)) => (Some(input), Stdin::new(writer), first),
        None => Default::default(),
    };
    // A reader that is stuck stalls the job's thread, but not for longer than the job may take.
    let (patience, runtime, sender) =
        (work.timeout().max(PATIENCE), tokio::runtime::Handle::current(), lines.clone());
    let emit = move |event| -> io::Result<()> {
        let send = async { tokio::time::timeout(patience, sender.send(line(event))).await };
        runtime.block_on(send)?.map_err(|_| ErrorKind::BrokenPipe.into())
    };
    let task = spawn(Box::new(move |sandbox| {
        work.carry_out(sandbox, input, &emit);
        drop(place);
        Ok(work)
    }));
    if !first.is_empty() {
        // Polled here, it is ahead of any message. The write goes on by itself.
        stdin.write(first).now_or_never();
    }
    lock(&service.runs.0).insert(id.clone(), (task.handle(), stdin));
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = task => Some(outcome),
            () = lines.closed() => None,
        };
        lock(&service.runs.0).remove(&id);
        for event in outcome.into_iter().flat_map(work::last_events) {
            let _ = lines.send(line(event)).await;
        }
    });
    Ok(stream::respond("application/x-ndjson", stream::of(receiver), b"\n".into()))
}
