//! Sandboxes for remote clients: the E2B API, one-shot runs over HTTP, and MCP.

#![forbid(unsafe_code)]

mod admission;
mod auth;
mod builds;
mod config;
mod connection;
mod domain;
mod e2b;
mod failure;
mod guest;
mod journal;
mod judge;
mod lasting;
mod listen;
mod log;
mod mcp;
mod metrics;
mod network;
mod oneshot;
mod pools;
mod ports;
mod random;
mod request;
mod routes;
mod service;
mod signals;
mod spool;
mod stream;
mod totals;
mod volumes;

pub use builds::{AllowedRegistry, BuildConfig};
pub use config::Config;
pub use lasting::collect_garbage;
pub use listen::Server;
pub use log::{LogLevel, log_to_stderr};
pub use mcp::McpConfig;
pub use ports::tunnel::TUNNEL_PROTOCOL;

/// No update under this crate's locks can panic half way, so a poisoned one is as good as any.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Does work that blocks, on a thread for that. It is finished even if its client goes away.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> failure::Result<T> + Send + 'static,
) -> failure::Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| {
        Err(failure::Failure::internal(format!("the server failed: {error}")))
    })
}
