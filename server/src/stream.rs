//! Responses that are sent as they come to be.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;

/// Well below the minute that proxies commonly let a response be silent for.
const QUIET: Duration = Duration::from_secs(25);

/// Sends `pieces`, and `filler` whenever there has been none for a while.
pub fn respond(
    kind: &'static str,
    pieces: impl Stream<Item = Vec<u8>> + Send + 'static,
    filler: Vec<u8>,
) -> Response {
    let next = |(mut pieces, filler): (std::pin::Pin<Box<_>>, Bytes)| async {
        let piece = match tokio::time::timeout(QUIET, StreamExt::next(&mut pieces)).await {
            Ok(piece) => <Bytes as From<Vec<u8>>>::from(piece?),
            Err(_) => filler.clone(),
        };
        Some((Ok::<_, Infallible>(piece), (pieces, filler)))
    };
    let body = Body::from_stream(stream::unfold((Box::pin(pieces), filler.into()), next));
    // The second keeps nginx from holding pieces back.
    ([(header::CONTENT_TYPE.as_str(), kind), ("x-accel-buffering", "no")], body).into_response()
}

pub fn of<T>(mut receiver: mpsc::Receiver<T>) -> impl Stream<Item = T> {
    stream::poll_fn(move |context| receiver.poll_recv(context))
}
