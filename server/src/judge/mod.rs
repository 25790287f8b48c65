//! SandboxFusion's `/run_code`, through which training frameworks score programs.

mod job;
mod language;
mod queue;
mod verdict;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use thawbox::Template;

use self::job::Job;
use self::queue::Queue;
use crate::failure::Result;
use crate::request::{self, App, Id};
use crate::service::Service;

pub fn routes() -> Router<Arc<Service>> {
    let usual = async |app, queue, request| {
        run_code(app, queue, Id(Template::DEFAULT.into()), request).await
    };
    // Clients add the last part to an address that their user gives them.
    Router::new()
        .route("/run_code", post(usual))
        .route("/judge/{template}/run_code", post(run_code))
        .route_layer(Extension(Arc::new(Queue::new())))
        .route("/v1/ping", get(Json("pong")))
        .route("/judge/{template}/v1/ping", get(Json("pong")))
}

async fn run_code(
    State(service): App,
    Extension(queue): Extension<Arc<Queue>>,
    Id(template): Id,
    request: Request,
) -> Result<Response> {
    let body = request::receive(&service, request, service.config.max_upload).await?;
    let _room = queue.make_room(body.len()).await;
    let job: Job = request::parse_spooled(body).await?;
    let pool = service.find_pool(&template).await?;
    let options = job.options(&service, pool.template())?;

    let (turn, permit) = queue.enter(&service, job.patience()).await?;
    let (mut answer, longest) = (service.answers.open(), service.config.max_timeout);
    let runtime = pool.template().settings().runtime;
    let task = pool.spawn(options, move |sandbox| {
        let verdict = job.run(sandbox, runtime, longest);
        answer.keep_line(&verdict).map_err(thawbox::Error::Output)?;
        drop((verdict, permit));
        Ok(answer)
    });
    Ok(turn.lead(task).await?.into_json())
}
