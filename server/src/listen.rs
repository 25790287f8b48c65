//! Accepts connections until a signal comes, and then drains them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use thawbox::{Error, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Config;
use crate::connection::{self, Connections, converse};
use crate::routes::Routes;
use crate::service::Service;

/// The most threads for blocking work, for each sandbox that may run. No sandbox can take more.
pub const THREADS_PER_SANDBOX: usize = 16;

/// A server that listens, and is ready to [run](Self::run).
pub struct Server {
    service: Arc<Service>,
    listener: TcpListener,
    address: SocketAddr,
    signals: Signals,
    runtime: Runtime,
}

impl Server {
    /// Checks the settings, opens the server's folder and listens. From here on `SIGTERM` and
    /// `SIGINT` are the server's.
    pub fn bind(config: Config) -> Result<Self> {
        config.check()?;
        let system = |action| move |cause| Error::System { action, cause };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(512 + config.max_sandboxes * THREADS_PER_SANDBOX)
            .enable_all()
            .build()
            .map_err(system("start the server's threads"))?;
        let _context = runtime.enter();
        let (listener, address) = listen(config.listen).map_err(|cause| {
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
        let signals = Signals::watch().map_err(system("watch for signals"))?;
        Ok(Self { service: Arc::new(Service::new(config)?), listener, address, signals, runtime })
    }

    /// Where it listens, with the port that it was given if it asked for any.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until a signal comes. Requests then get time to finish, which a second signal cuts
    /// short, and the sandboxes that still run are stored for this node's next server. It fails if
    /// any of those is lost, and names them.
    pub fn run(self) -> Result<()> {
        let Self { service, listener, address, mut signals, runtime } = self;
        let open = Connections::new(service.config.max_sandboxes);
        let (node, max_connections) = (&service.config.node, open.limit);
        tracing::info!(%address, node, max_connections, "listening");
        let stored = runtime.block_on(async {
            let (stop, stopping) = watch::channel(());
            let routes = Arc::new(Routes::new(service.clone()));
            let mut connections = JoinSet::new();
            tokio::spawn(service.clone().keep_house());
            // As a stream, it keeps a connection that waits for a place while other branches win.
            let mut sockets = Box::pin(stream::unfold(listener, |listener| async {
                Some((open.admit(accept(&listener).await).await, listener))
            }));
            loop {
                tokio::select! {
                    Some(socket) = sockets.next() => {
                        connections.spawn(converse(socket, routes.clone(), stopping.clone()));
                    }
                    Some(_) = connections.join_next() => {}
                    () = signals.next() => break,
                }
            }
            drop((sockets, stop));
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

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(4096)?, address))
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

struct Signals([Signal; 2]);

impl Signals {
    fn watch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
