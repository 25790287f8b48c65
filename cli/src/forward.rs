//! `thawbox forward`: ports of this host that lead to those of a lasting sandbox.
//!
//! Each connection is a request of its own to the server. So a port outlasts a pause of its sandbox,
//! and a restart of the server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{CONNECTION, UPGRADE};
use reqwest::{Method, RequestBuilder, StatusCode, Upgraded};
use rustix::net::sockopt;
use thawbox::{Error, PortMapping, Result};
use thawbox_server::TUNNEL_PROTOCOL;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};

use crate::client::{self, Client};
use crate::console::{print, say};
use crate::lasting::Server;

/// The most connections of each port at once. Further clients wait.
const MAX_CONNECTIONS: usize = 256;

/// How much is carried at a time, in each direction.
const PIECE: usize = 32 << 10;

/// How long a port rests when it cannot accept, as for lack of descriptors.
const REST: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Arguments {
    /// The sandbox
    id: String,
    /// Its port, which gets the same number on 127.0.0.1; or [ADDR:]HOSTPORT:GUESTPORT
    #[arg(value_name = "PORT", required = true, value_parser = mapping)]
    ports: Vec<PortMapping>,
    #[command(flatten)]
    server: Server,
}

/// Why a client was not connected.
struct Trouble {
    error: Error,
    /// No later one can be.
    is_final: bool,
}

/// Prints each port's address, and goes on until a client finds that the sandbox has gone.
pub fn forward(arguments: &Arguments) -> Result<u8> {
    crate::descriptors::raise_limit();
    let (client, id) = (arguments.server.client()?, arguments.id.as_str());
    client.send(client.request(Method::GET, &["sandboxes", id]))?;
    let sockets = arguments.ports.iter().map(PortMapping::listen).collect::<Result<Vec<_>>>()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::system("wait for clients"))?;
    let outcome = runtime.block_on(async {
        let (report, troubles) = mpsc::channel(1);
        for (mapping, socket) in arguments.ports.iter().zip(sockets) {
            let path = ["v1", "sandboxes", id, "ports", &mapping.guest.to_string()];
            let request = client.upgrade_request(&path)?;
            let request = request.header(CONNECTION, "upgrade").header(UPGRADE, TUNNEL_PROTOCOL);
            let address = socket.local_addr().map_err(Error::system("find a port's number"))?;
            let socket = TcpListener::from_std(socket).map_err(Error::system("watch a port"))?;
            tokio::spawn(serve(socket, client.clone(), request, report.clone()));
            print(&format!("{address}\n"))?;
        }
        tell(troubles).await
    });
    outcome.and(Ok(0))
}

/// Says each trouble once, however many clients in a row have it.
async fn tell(mut troubles: mpsc::Receiver<Option<Trouble>>) -> Result<()> {
    let mut last = None;
    while let Some(trouble) = troubles.recv().await {
        let message = match trouble {
            Some(Trouble { error, is_final: true }) => return Err(error),
            passing => passing.map(|trouble| trouble.error.to_string()),
        };
        message.iter().filter(|_| message != last).for_each(say);
        last = message;
    }
    Ok(())
}

/// Reports how each client has fared.
async fn serve(
    socket: TcpListener,
    client: Client,
    request: RequestBuilder,
    report: mpsc::Sender<Option<Trouble>>,
) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    // A request without a body can always be cloned.
    while let (Ok(place), Some(request)) = (room.clone().acquire_owned().await, request.try_clone())
    {
        let (client, report) = (client.clone(), report.clone());
        let Ok((mut stream, _)) = socket.accept().await else {
            tokio::time::sleep(REST).await;
            continue;
        };
        tokio::spawn(async move {
            // Until it has ended in order, any close is a reset, be it by a signal to this process.
            let _ = sockopt::set_socket_linger(&stream, Some(Duration::ZERO));
            match open_tunnel(&client, request).await {
                Ok(mut tunnel) => {
                    let _ = report.send(None).await;
                    let _ = carry(&mut stream, &mut tunnel).await;
                }
                Err(trouble) => _ = report.send(Some(trouble)).await,
            }
            drop(place);
        });
    }
}

async fn open_tunnel(client: &Client, request: RequestBuilder) -> Result<Upgraded, Trouble> {
    let unreachable = |error| Trouble { error: client.unreachable(&error), is_final: false };
    let mut response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    if status == StatusCode::SWITCHING_PROTOCOLS {
        return response.upgrade().await.map_err(unreachable);
    }
    let mut body = Vec::new();
    while (body.len() as u64) < client::MAX_ERROR_BODY
        && let Ok(Some(piece)) = response.chunk().await
    {
        body.extend(piece);
    }
    let is_final = status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS;
    Err(Trouble { error: client::refusal(status, &body[..]), is_final })
}

async fn carry(stream: &mut TcpStream, tunnel: &mut Upgraded) -> io::Result<()> {
    copy_bidirectional_with_sizes(stream, tunnel, PIECE, PIECE).await?;
    Ok(sockopt::set_socket_linger(stream, None)?)
}

fn mapping(text: &str) -> Result<PortMapping, &'static str> {
    if text.contains(':') { text.parse() } else { format!("{text}:{text}").parse() }
}
