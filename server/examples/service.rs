//! An axum service that runs each request's Python in a fresh sandbox. It needs only the crate
//! `thawbox`.
//!
//! ```sh
//! cargo run --example service -- 127.0.0.1:3000 &
//! curl --data 'print(6 * 7)' 127.0.0.1:3000
//! ```

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use thawbox::{Command, Error, Outcome, Pool, PoolOptions, Template};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".into());
    let pool = Pool::new(&Template::open("default")?, PoolOptions::default().max_waiting(100))?;
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, Router::new().route("/", post(run)).with_state(pool)).await?)
}

/// If the client goes away, axum drops this future, which kills the code.
async fn run(State(pool): State<Pool>, code: String) -> (StatusCode, Vec<u8>) {
    let mut command = Command::code(code);
    command.timeout(Some(Duration::from_secs(10))).max_output(1 << 20);
    match pool.run_async(&command).await {
        Ok(report) if report.outcome == Outcome::Exited(0) => (StatusCode::OK, report.stdout),
        Ok(report) => (StatusCode::UNPROCESSABLE_ENTITY, report.stderr),
        Err(Error::Busy) => (StatusCode::TOO_MANY_REQUESTS, Vec::new()),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string().into()),
    }
}
