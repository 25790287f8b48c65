//! The server's log.

/// How much is logged: `off`, `error`, `warn` or `info`.
pub use tracing::level_filters::LevelFilter as LogLevel;

/// Has this process log to standard error, one JSON object a line.
pub fn log_to_stderr(level: LogLevel) {
    let lines = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
    // A process that has a log already keeps it. A log that nobody reads must not end the server.
    let _ = lines
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .try_init();
}
