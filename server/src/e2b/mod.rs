//! E2B's API, as its own clients use it.

pub mod builds;
mod connect;
mod entries;
mod extract;
mod filesystem;
mod interpreter;
mod lifecycle;
mod listing;
mod logs;
mod metadata;
mod network;
mod process;
mod templates;
pub mod transfer;
pub mod volume_files;
mod volumes;
mod watch;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use axum::{Router, middleware};

use crate::service::Service;

/// The port that stands for commands and files.
pub const AGENT_PORT: u16 = 49983;
/// The port that stands for `run_code`.
pub const INTERPRETER_PORT: u16 = 49999;

pub fn api() -> Router<Arc<Service>> {
    use {lifecycle as life, listing};
    Router::new()
        .route("/sandboxes", post(life::create).get(listing::running))
        .route("/v2/sandboxes", post(life::create).get(listing::sandboxes))
        .route("/sandboxes/{id}", get(listing::info).delete(life::kill))
        .route("/sandboxes/{id}/connect", post(life::connect))
        .route("/v2/sandboxes/{id}/connect", post(life::connect))
        .route("/sandboxes/{id}/timeout", post(life::set_timeout))
        .route("/sandboxes/{id}/refreshes", post(life::refresh))
        .route("/sandboxes/{id}/pause", post(life::pause))
        .route("/sandboxes/{id}/resume", post(life::resume))
        .route("/sandboxes/{id}/fork", post(life::fork))
        .route("/sandboxes/{id}/snapshots", post(life::snapshot))
        .route("/sandboxes/{id}/metrics", get(listing::metrics))
        .route("/sandboxes/metrics", get(listing::latest_metrics))
        .route("/sandboxes/{id}/logs", get(logs::lines))
        .route("/v2/sandboxes/{id}/logs", get(logs::entries))
        .route("/sandboxes/{id}/network", put(network::update))
        .route("/volumes", get(volumes::list).post(volumes::create))
        .route("/volumes/{id}", get(volumes::info).delete(volumes::destroy))
        .route("/snapshots", get(listing::snapshots))
        .merge(builds::routes())
        .merge(templates::routes())
}

pub fn agent() -> Router<Arc<Service>> {
    Router::new()
        .route("/process.Process/Start", post(process::start))
        .route("/process.Process/Connect", post(process::connect))
        .route("/process.Process/List", post(process::list))
        .route("/process.Process/SendInput", post(process::send_input))
        .route("/process.Process/StreamInput", post(process::stream_input))
        .route("/process.Process/CloseStdin", post(process::close_stdin))
        .route("/process.Process/SendSignal", post(process::send_signal))
        .route("/process.Process/Update", post(process::update))
        .route("/filesystem.Filesystem/Stat", post(filesystem::stat))
        .route("/filesystem.Filesystem/MakeDir", post(filesystem::make_folder))
        .route("/filesystem.Filesystem/Move", post(filesystem::rename))
        .route("/filesystem.Filesystem/ListDir", post(filesystem::list))
        .route("/filesystem.Filesystem/Remove", post(filesystem::remove))
        .route("/filesystem.Filesystem/WatchDir", post(watch::follow))
        .route("/filesystem.Filesystem/CreateWatcher", post(watch::create))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(watch::poll))
        .route("/filesystem.Filesystem/RemoveWatcher", post(watch::remove))
        .route_layer(middleware::from_fn(connect::translate_failure))
        .route("/files", get(transfer::download).post(transfer::upload))
        .route("/health", get(StatusCode::NO_CONTENT))
        // An upload counts its own bytes.
        .layer(DefaultBodyLimit::disable())
}

pub fn volume() -> Router<Arc<Service>> {
    use volume_files as files;
    Router::new()
        .route(
            "/volumecontent/{id}/path",
            get(files::stat).patch(files::change).delete(files::remove),
        )
        .route("/volumecontent/{id}/dir", get(files::list).post(files::make_folder))
        .route("/volumecontent/{id}/file", get(files::read).put(files::write))
        .layer(DefaultBodyLimit::disable())
}

pub fn interpreter() -> Router<Arc<Service>> {
    Router::new()
        .route("/execute", post(interpreter::execute))
        .route("/contexts", post(interpreter::create).get(interpreter::list))
        .route("/contexts/{id}", delete(interpreter::remove))
        .route("/contexts/{id}/restart", post(interpreter::restart))
        .route("/health", get(StatusCode::NO_CONTENT))
}
