//! The proxy: a tunnel for `CONNECT`, or one plain request, to an address that has been checked.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::json;
use thawbox::tools::{Caller, Destination, Refusal};
use url::{Host, Position, Url};

use super::IDLE_TIMEOUT;
use super::request::{Guest, Request, write_chunk};
use crate::http::HOP_BY_HOP;
use crate::network::{Allowed, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// How often a silent server's reader looks whether the guest is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Fails if the sandbox may no longer reach the server.
type Check<'a> = &'a (dyn Fn() -> io::Result<()> + Sync);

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
            decide(&host, port, allowed, caller).map(|addresses| (host, addresses))
        }
        _ => Err(Refusal::invalid("the proxy takes CONNECT HOST:PORT, or an http:// URL")),
    };
    let (host, addresses) =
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
    let carry = |(server, address): (TcpStream, SocketAddr)| {
        let destination = Destination::Address(address.ip(), name_of(&host));
        let check = &|| caller.may_reach(destination).map_err(|it| io::Error::other(it.message));
        let upstream = Upstream { server: &server, has_sent: &AtomicBool::new(false), check };
        match &url {
            Some(url) => forward(guest, request, url, upstream)?,
            None => confirm_tunnel(guest)?,
        }
        Ok(splice(guest, upstream, url.is_none()))
    };
    match server.map_err(unreachable).and_then(carry) {
        Ok(Ok(bytes)) => permit.succeed(bytes),
        Ok(Err(cause)) => drop(permit.fail(Refusal::failed(cause))),
        Err(refusal) => return Err(permit.fail(refusal)),
    }
    Ok(())
}

/// The addresses that the policy allows, less those that this one sandbox is denied.
fn decide(
    host: &Host,
    port: u16,
    allowed: &Allowed,
    caller: &Caller,
) -> Result<Vec<SocketAddr>, Refusal> {
    let name = name_of(host);
    name.into_iter().try_for_each(|name| caller.may_reach(Destination::Name(name)))?;
    let resolve = |name: &str| Ok((name, port).to_socket_addrs()?.map(|it| it.ip()).collect());
    let (mut addresses, mut refusal) = (allowed.decide(host, port, resolve)?, None);
    addresses.retain(|address| {
        let verdict = caller.may_reach(Destination::Address(address.ip(), name));
        verdict.map_err(|it| refusal = Some(it)).is_ok()
    });
    refusal.filter(|_| addresses.is_empty()).map_or(Ok(addresses), Err)
}

fn name_of(host: &Host) -> Option<&str> {
    if let Host::Domain(name) = host { Some(name) } else { None }
}

pub fn confirm_tunnel(guest: &Guest) -> Result<(), Refusal> {
    (&guest.connection).write_all(b"HTTP/1.1 200 Connected\r\n\r\n").map_err(Refusal::failed)
}

fn connect(addresses: &[SocketAddr]) -> io::Result<(TcpStream, SocketAddr)> {
    let mut server: io::Result<_> = Err(io::ErrorKind::NotFound.into());
    for &address in addresses {
        let connect = |_| Ok((TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?, address));
        server = server.or_else::<io::Error, _>(connect);
    }
    let (server, address) = server?;
    server.set_nodelay(true)?;
    server.set_read_timeout(Some(POLL_INTERVAL))?;
    server.set_write_timeout(Some(IDLE_TIMEOUT)).map(|()| (server, address))
}

/// Writes the request anew, so that its `Host` is the one that was checked and nothing can follow it.
fn forward(
    guest: &mut Guest,
    mut request: Request,
    url: &Url,
    mut server: Upstream,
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
/// number of the former. No byte passes once the sandbox may no longer reach the server.
fn splice(guest: &mut Guest, mut upstream: Upstream, is_tunnel: bool) -> io::Result<u64> {
    let (connection, Upstream { mut server, has_sent, check }) =
        (guest.connection.clone(), upstream);
    thread::scope(|scope| {
        if is_tunnel {
            thread::Builder::new().spawn_scoped(scope, move || {
                // A guest is silent during a long download. The other direction keeps the time.
                let copy = || io::copy(guest, &mut upstream);
                let is_idle = |copied: &io::Result<u64>| {
                    copied.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::TimedOut)
                };
                std::iter::repeat_with(copy).find(|copied| !is_idle(copied));
                server.shutdown(Shutdown::Write)
            })?;
        }
        let (mut buffer, mut total, mut silence) = (vec![0; 64 << 10], 0, Duration::ZERO);
        let outcome = loop {
            let read = server.read(&mut buffer);
            match check().and(read) {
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

/// Writes to a server for as long as the sandbox may, and notes that it has.
#[derive(Clone, Copy)]
struct Upstream<'a> {
    server: &'a TcpStream,
    /// A server is silent during a long upload.
    has_sent: &'a AtomicBool,
    check: Check<'a>,
}

impl Write for Upstream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.check)()?;
        self.has_sent.store(true, Ordering::Relaxed);
        self.server.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.server.flush()
    }
}
