//! A connection to a guest's port, as tokio uses one.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use thawbox::Connection;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, copy_bidirectional_with_sizes};

use crate::connection::Socket;
use crate::failure::Result;
use crate::guest::Guest;

/// How much is carried at a time, in each direction.
const PIECE: usize = 32 << 10;

/// While it is open, its sandbox is not paused to make room.
pub struct GuestSocket {
    pub connection: Connection,
    _attendance: Arc<()>,
}

impl GuestSocket {
    pub async fn connect(guest: &Arc<Guest>, port: u16) -> Result<Self> {
        let connection = guest.call(move |guest, _| Ok(guest.sandbox.connect(port)?)).await?;
        Ok(Self { connection, _attendance: guest.connections.clone() })
    }
}

/// Carries bytes between a client that has switched protocols and a guest. Says whether both halves
/// have ended in order. If not, the client is reset, so that it takes nothing for whole that is not.
pub async fn splice(client: OnUpgrade, guest: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> bool {
    let Ok(mut client) = client.await.map(TokioIo::new) else { return false };
    let is_whole = copy_bidirectional_with_sizes(&mut client, guest, PIECE, PIECE).await.is_ok();
    if !is_whole && let Ok(parts) = client.into_inner().downcast::<TokioIo<Socket>>() {
        parts.io.into_inner().reset();
    }
    is_whole
}

impl AsyncRead for GuestSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let len = ready!(self.connection.poll_read(context, into.initialize_unfilled()))?;
        into.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for GuestSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.connection.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.connection.finish();
        Poll::Ready(Ok(()))
    }
}
