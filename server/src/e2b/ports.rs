//! Requests for a server that runs in a guest.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::Response;
use hyper_util::rt::TokioIo;
use thawbox::Connection;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::failure::{Failure, Result};
use crate::guest::Guest;

/// What opens a sandbox or the server never reaches a guest.
const SECRET_HEADERS: [&str; 3] = ["x-api-key", "x-access-token", "e2b-traffic-access-token"];

pub async fn forward(
    guest: &Arc<Guest>,
    port: u16,
    key: Option<&str>,
    mut request: Request,
) -> Result<Response> {
    let headers = request.headers_mut();
    SECRET_HEADERS.into_iter().for_each(|name| _ = headers.remove(name));
    let holds_key = |value: &header::HeaderValue| {
        key.is_some_and(|key| value.as_bytes().ends_with(key.as_bytes()))
    };
    if headers.get_all(header::AUTHORIZATION).iter().any(holds_key) {
        headers.remove(header::AUTHORIZATION);
    }
    let failed = |cause: hyper::Error| {
        Failure::new(
            StatusCode::BAD_GATEWAY,
            format!("the server on port {port} gave no answer: {cause}"),
        )
    };
    let connection = guest.call(move |guest, _| Ok(guest.sandbox.connect(port)?)).await?;
    let (mut sender, talk) =
        hyper::client::conn::http1::handshake(TokioIo::new(Socket(connection)))
            .await
            .map_err(failed)?;
    tokio::spawn(talk.with_upgrades());

    let outer = hyper::upgrade::on(&mut request);
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let inner = hyper::upgrade::on(&mut response);
        tokio::spawn(async {
            if let Ok((outer, inner)) = tokio::try_join!(outer, inner) {
                let _ = tokio::io::copy_bidirectional(
                    &mut TokioIo::new(outer),
                    &mut TokioIo::new(inner),
                )
                .await;
            }
        });
    }
    Ok(response.map(Body::new))
}

struct Socket(Connection);

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let len = ready!(self.0.poll_read(context, into.initialize_unfilled()))?;
        into.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.0.finish();
        Poll::Ready(Ok(()))
    }
}
