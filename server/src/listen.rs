//! Accepts connections until a signal comes, and then drains them.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::{StreamExt, stream};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use thawbox::{Error, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Config;
use crate::connection::{self, Connections, Socket};
use crate::guest::THREADS_PER_SANDBOX;
use crate::ports::loopback;
use crate::routes::Routes;
use crate::service::Service;
use crate::signals::Signals;

/// Longer than E2B's clients keep an idle connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(330);

/// The most of a request that a connection holds in memory, and so the limit on its headers.
const BUFFER: usize = 64 << 10;

/// A server that listens, and is ready to [run](Self::run).
pub struct Server {
    service: Arc<Service>,
    listener: TcpListener,
    other_loopback: Option<TcpSocket>,
    address: SocketAddr,
    signals: Signals,
    runtime: Runtime,
}

impl Server {
    /// Checks the settings, opens the server's folder and listens. From here on `SIGTERM` and
    /// `SIGINT` are the server's.
    pub fn bind(config: Config) -> Result<Self> {
        config.check()?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(512 + config.max_sandboxes * THREADS_PER_SANDBOX)
            .enable_all()
            .build()
            .map_err(Error::system("start the server's threads"))?;
        let _context = runtime.enter();
        let (listener, other_loopback, address) = listen(config.listen).map_err(|cause| {
            let address = config.listen;
            Error::InvalidInput(format!("cannot listen on {address}: {cause}; change --listen"))
        })?;
        if config.api_key.is_none() {
            connection::check_support(address).map_err(|cause| {
                Error::InvalidInput(format!(
                    "cannot tell this host's users apart ({cause}); set a key in THAWBOX_API_KEY"
                ))
            })?;
        }
        let signals = Signals::watch().map_err(Error::system("watch for signals"))?;
        let service = Arc::new(Service::new(config)?);
        service.keep_within_totals()?;
        Ok(Self { service, listener, other_loopback, address, signals, runtime })
    }

    /// Where it listens, with the port that it was given if it asked for any.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until a signal comes. Requests then get time to finish, which a second signal cuts
    /// short, and the sandboxes that still run are stored for this node's next server. It fails if
    /// any of those is lost, and names them.
    pub fn run(self) -> Result<()> {
        let Self { service, listener, other_loopback, address, mut signals, runtime } = self;
        let open = Connections::new(service.config.max_sandboxes);
        let (node, max_connections) = (&service.config.node, open.limit);
        let (total_memory, total_disk) = (service.totals.memory.bytes, service.totals.disk.bytes);
        tracing::info!(%address, node, max_connections, total_memory, total_disk, "listening");
        let stored = runtime.block_on(async {
            let (stop, stopping) = watch::channel(());
            let routes = Arc::new(Routes::new(service.clone()));
            let mut connections = JoinSet::new();
            tokio::spawn(service.clone().run_timers());
            // As a stream, it keeps a connection that waits for a place while other branches win.
            let mut sockets = Box::pin(stream::unfold(listener, |listener| async {
                Some((Socket::new(accept(&listener).await, open.admit().await), listener))
            }));
            loop {
                tokio::select! {
                    Some(socket) = sockets.next() => {
                        connections.spawn(serve_connection(socket, routes.clone(), stopping.clone()));
                    }
                    Some(_) = connections.join_next() => {}
                    () = signals.next() => break,
                }
            }
            drop((sockets, other_loopback, stop));
            tracing::info!("draining");
            tokio::select! {
                () = async { while connections.join_next().await.is_some() {} } => {}
                () = sleep(service.config.drain) => {}
                () = signals.next() => {}
            }
            service.admission.close();
            service.store_all(signals.next()).await
        });
        runtime.shutdown_background();
        tracing::info!("stopped");
        stored
    }
}

/// A connection's failure is its client's affair, so none is reported.
async fn serve_connection(socket: Socket, routes: Arc<Routes>, mut stopping: watch::Receiver<()>) {
    let Ok(peer) = socket.peer() else { return };
    let activity = socket.activity().clone();
    let answer = service_fn(|request: hyper::Request<_>| {
        let (request, peer, routes, activity) =
            (request.map(|body| activity.begin(body)), &peer, &routes, &activity);
        async move {
            let response = routes.answer(request, peer).await;
            Ok::<_, Infallible>(match response.status() {
                // What follows is no HTTP, and may be silent for as long as it likes.
                StatusCode::SWITCHING_PROTOCOLS => response,
                _ => response.map(|body| activity.end_with(body)),
            })
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(BUFFER);
    let mut connection = pin!(http.serve_connection(TokioIo::new(socket), answer).with_upgrades());
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

fn listen(wanted: SocketAddr) -> io::Result<(TcpListener, Option<TcpSocket>, SocketAddr)> {
    let attempt = || {
        let socket = if wanted.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(wanted)?;
        let address = socket.local_addr()?;
        Ok((socket.listen(4096)?, loopback::reserve_other(address)?, address))
    };
    // A port that the kernel picks for one address may be taken on the other.
    let retries = if wanted.port() == 0 { 8 } else { 0 };
    (0..retries).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
            // Descriptors have run out, most likely, and will come back as connections end.
            Err(cause) => {
                tracing::error!(%cause, "cannot accept a connection");
                sleep(Duration::from_millis(250)).await;
            }
        }
    }
}
