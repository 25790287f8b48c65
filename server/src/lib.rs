//! Sandboxes for remote clients: the E2B API, one-shot runs over HTTP, and MCP.

#![expect(dead_code, reason = "the routes that use the shared state are still to come")]

mod admission;
mod config;
mod failure;
mod gate;
mod listen;
mod log;
mod metrics;
mod pools;
mod request;
mod routes;
mod service;

pub use config::Config;
pub use listen::Server;
pub use log::{LogLevel, log_to_stderr};

/// No update under this crate's locks can panic half way, so a poisoned one is as good as any.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
