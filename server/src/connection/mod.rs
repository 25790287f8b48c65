//! Clients' connections, and the limit on them.

mod activity;
mod owner;
mod socket;

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use self::activity::Activity;
pub use self::owner::{Peer, check_support};
use self::socket::Socket;
use crate::lock;
use crate::routes::Routes;

/// Longer than E2B's clients keep an idle connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(330);

/// The most of a request that a connection holds in memory, and so the limit on its headers.
const BUFFER: usize = 64 << 10;

/// How often a server that is full looks again for a connection to close.
const LOOK: Duration = Duration::from_millis(100);

pub struct Connections {
    places: Arc<Semaphore>,
    /// By the address of each.
    open: Mutex<HashMap<usize, Arc<Activity>>>,
    pub limit: usize,
}

/// The right to one connection, which an upgrade carries along with the socket.
struct Place {
    activity: Arc<Activity>,
    connections: Arc<Connections>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Connections {
    /// Each may need a second descriptor for a spool, and the last third is left for sandboxes.
    pub fn new(max_sandboxes: usize) -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize);
        let limit = (64 * max_sandboxes).max(8192).min(descriptors / 3);
        Arc::new(Self { places: Semaphore::new(limit).into(), open: Mutex::default(), limit })
    }

    /// At the limit, closes the connection that can best be spared, or waits until there is one.
    pub async fn admit(self: &Arc<Self>, stream: TcpStream) -> Socket {
        let permit = loop {
            if self.places.available_permits() == 0 {
                let open = lock(&self.open);
                let spare = open.values().filter_map(|it| Some((it.worth()?, it)));
                spare.min_by_key(|(worth, _)| *worth).into_iter().for_each(|(_, it)| it.cut());
            }
            if let Ok(permit) = timeout(LOOK, self.places.clone().acquire_owned()).await {
                break permit.ok();
            }
        };
        let activity = Arc::new(Activity::default());
        lock(&self.open).insert(Arc::as_ptr(&activity).addr(), activity.clone());
        Socket::new(stream, Place { activity, connections: self.clone(), _permit: permit })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.connections.open).remove(&Arc::as_ptr(&self.activity).addr());
    }
}

/// A connection's failure is its client's affair, so none is reported.
pub async fn converse(socket: Socket, routes: Arc<Routes>, mut stopping: watch::Receiver<()>) {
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
