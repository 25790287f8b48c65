//! The proxy: a tunnel for `CONNECT`, or one plain request, to an address that has been checked.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::json;
use thawbox::tools::{Caller, Refusal};
use url::{Position, Url};

use super::IDLE_TIMEOUT;
use super::request::{Guest, Request, write_chunk};
use crate::http::HOP_BY_HOP;
use crate::network::{Allowed, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// How often a silent server's reader looks whether the guest is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub fn serve(
    guest: &mut Guest,
    request: Request,
    allowed: &Allowed,
    caller: &Caller,
) -> Result<(), Refusal> {
    let (method, target) = (request.head.method().as_str(), request.head.uri().to_string());
    let url = Url::parse(&target).ok().filter(|it| method != "CONNECT" && it.scheme() == "http");
    let authority = match &url {
        Some(url) => format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80)),
        None => target,
    };
    let mut record =
        json!({"method": method, "host": authority, "path": url.as_ref().map(Url::path)});
    let decision = match authority.parse() {
        Ok(Target { host, port: Some(port) }) if url.is_some() || method == "CONNECT" => {
            let resolve =
                |name: &str| Ok((name, port).to_socket_addrs()?.map(|it| it.ip()).collect());
            allowed.decide(&host, port, resolve)
        }
        _ => Err(Refusal::invalid("the proxy takes CONNECT HOST:PORT, or an http:// URL")),
    };
    let addresses =
        decision.map_err(|refusal| caller.refuse("network", record.clone(), refusal))?;
    record["addresses"] = addresses.iter().map(|address| address.ip().to_string()).collect();

    let permit = caller.announce("network", record)?;
    let unreachable =
        |cause| Refusal::failed(format!("the host cannot reach {authority}: {cause}"));
    let server = connect(&addresses);
    guest.proxy_error = server.as_ref().err().map(|cause| match cause.kind() {
        io::ErrorKind::ConnectionRefused => "connection_refused",
        io::ErrorKind::TimedOut => "connection_timeout",
        _ => "destination_ip_unroutable",
    });
    let server = server.map_err(unreachable).and_then(|server| match &url {
        Some(url) => forward(guest, request, url, &server).map(|()| server),
        None => confirm_tunnel(guest).map(|()| server),
    });
    match server.map(|server| splice(guest, &server, url.is_none())) {
        Ok(Ok(bytes)) => permit.succeed(bytes),
        Ok(Err(cause)) => drop(permit.fail(Refusal::failed(cause))),
        Err(refusal) => return Err(permit.fail(refusal)),
    }
    Ok(())
}

pub fn confirm_tunnel(guest: &Guest) -> Result<(), Refusal> {
    (&guest.connection).write_all(b"HTTP/1.1 200 Connected\r\n\r\n").map_err(Refusal::failed)
}

fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut server = Err(io::ErrorKind::NotFound.into());
    for address in addresses {
        server = server.or_else(|_| TcpStream::connect_timeout(address, CONNECT_TIMEOUT));
    }
    let server = server?;
    server.set_nodelay(true)?;
    server.set_read_timeout(Some(POLL_INTERVAL))?;
    server.set_write_timeout(Some(IDLE_TIMEOUT)).map(|()| server)
}

/// Writes the request anew, so that its `Host` is the one that was checked and nothing can follow it.
fn forward(
    guest: &mut Guest,
    mut request: Request,
    url: &Url,
    mut server: &TcpStream,
) -> Result<(), Refusal> {
    let (path, host) = (
        &url[Position::BeforePath..Position::AfterQuery],
        &url[Position::BeforeHost..Position::AfterPort],
    );
    let method = request.head.method();
    let mut start = format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n");
    let headers = request.headers().filter(|(name, _)| !HOP_BY_HOP.contains(name));
    start.extend(headers.map(|(name, value)| format!("{name}: {value}\r\n")));
    let len = request.body_len();
    start += &match len {
        Some(0) if method == "GET" => "\r\n".into(),
        Some(len) => format!("Content-Length: {len}\r\n\r\n"),
        None => "Transfer-Encoding: chunked\r\n\r\n".into(),
    };
    server.write_all(start.as_bytes()).map_err(Refusal::failed)?;
    match len {
        Some(_) => guest.read_body(&mut request, u64::MAX, |piece| server.write_all(piece)),
        None => guest
            .read_body(&mut request, u64::MAX, |piece| write_chunk(server, piece))
            .and_then(|()| write_chunk(server, b"").map_err(Refusal::failed)),
    }
}

/// Carries the server's bytes to the guest, and in a tunnel the guest's to the server. Returns the
/// number of the former.
fn splice(guest: &mut Guest, mut server: &TcpStream, is_tunnel: bool) -> io::Result<u64> {
    let connection = guest.connection.clone();
    // A server is silent during a long upload.
    let has_sent = &AtomicBool::new(false);
    thread::scope(|scope| {
        if is_tunnel {
            thread::Builder::new().spawn_scoped(scope, move || {
                // A guest is silent during a long download. The other direction keeps the time.
                let copy = || io::copy(guest, &mut Noting { server, has_sent });
                let is_idle = |copied: &io::Result<u64>| {
                    copied.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::TimedOut)
                };
                std::iter::repeat_with(copy).find(|copied| !is_idle(copied));
                server.shutdown(Shutdown::Write)
            })?;
        }
        let (mut buffer, mut total, mut silence) = (vec![0; 64 << 10], 0, Duration::ZERO);
        let outcome = loop {
            match server.read(&mut buffer) {
                Ok(0) => break Ok(total),
                // A client may well hang up once it has what it came for.
                Ok(len) if (&connection).write_all(&buffer[..len]).is_err() => break Ok(total),
                Ok(len) => (total, silence) = (total + len as u64, Duration::ZERO),
                Err(_) if connection.is_closed() => break Ok(total),
                Err(cause)
                    if cause.kind() == io::ErrorKind::WouldBlock
                        && has_sent.swap(false, Ordering::Relaxed) =>
                {
                    silence = Duration::ZERO
                }
                Err(cause)
                    if cause.kind() == io::ErrorKind::WouldBlock && silence < IDLE_TIMEOUT =>
                {
                    silence += POLL_INTERVAL
                }
                Err(cause) => break Err(cause),
            }
        };
        // An answer that was cut short must not look whole.
        match outcome {
            Ok(_) => connection.close(),
            Err(_) => connection.reset_when_sent(),
        }
        let _ = server.shutdown(Shutdown::Both);
        outcome
    })
}

/// Writes to a server, and notes that it has.
struct Noting<'a> {
    server: &'a TcpStream,
    has_sent: &'a AtomicBool,
}

impl Write for Noting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.has_sent.store(true, Ordering::Relaxed);
        self.server.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.server.flush()
    }
}
