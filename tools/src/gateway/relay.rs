//! An `http` tool as a URL: the request passes the tool's gate, and the answer is streamed.

use std::io::{self, Read, Write};
use std::sync::Arc;

use serde_json::{Map, Value};
use thawbox::Connection;
use thawbox::tools::{Call, Caller, Code, Refusal};
use ureq_proto::http;

use super::request::{Guest, Request, write_chunk};
use crate::http::{Answer, Endpoint, explain, visible_headers};

pub fn serve(
    guest: &mut Guest,
    mut request: Request,
    (name, endpoint): (&str, Option<&Arc<Endpoint>>),
    path: &str,
    caller: &Caller,
) -> Result<(), Refusal> {
    let arguments = Map::from_iter([
        ("method".into(), request.head.method().as_str().into()),
        ("path".into(), path.into()),
    ]);
    let Some(endpoint) = endpoint else {
        let refusal =
            Refusal::new(Code::UnknownTool, format!("there is no http tool \"{name:.64}\""));
        return Err(caller.refuse(name, Value::from(arguments), refusal));
    };
    let (call, permit) = caller.admit(name, arguments)?;
    let mut body = Vec::new();
    let read =
        guest.read_body(&mut request, call.max_input() as u64, |piece| body.write_all(piece));
    let is_over = || call.is_cancelled() || guest.connection.is_closed();
    let answer = match read.and_then(|()| endpoint.send(&call, request.headers(), body, &is_over)) {
        Ok(answer) => answer,
        Err(refusal) => return Err(permit.fail(refusal)),
    };
    // Once the answer has begun, a failure shows as a stream without its end.
    match stream(answer, &request.head, &guest.connection, &call) {
        Ok(bytes) => permit.succeed(bytes),
        Err(cause) => drop(permit.fail(cause.downcast().unwrap_or_else(|cause| explain(&cause)))),
    }
    Ok(())
}

fn stream(
    mut answer: Answer,
    head: &http::Request<()>,
    mut guest: &Connection,
    call: &Call,
) -> io::Result<u64> {
    let response = &answer.response;
    let has_body = head.method() != "HEAD" && !matches!(response.status().as_u16(), 204 | 304);
    let in_chunks = has_body && head.version() == http::Version::HTTP_11;
    let mut start = format!("HTTP/1.1 {}\r\nconnection: close\r\n", response.status());
    start.extend(visible_headers(response).map(|(name, value)| format!("{name}: {value}\r\n")));
    start += if in_chunks { "transfer-encoding: chunked\r\n\r\n" } else { "\r\n" };
    guest.write_all(call.secrets().hide(&start).as_bytes())?;

    let mut pass = |bytes: &[u8]| match in_chunks {
        true if !bytes.is_empty() => write_chunk(guest, bytes),
        _ => guest.write_all(bytes),
    };
    let (mut veil, mut buffer, mut total) = (call.secrets().veil(), vec![0; 32 << 10], 0);
    while let len @ 1.. = answer.read(&mut buffer)? {
        total += len;
        if total > call.max_output() {
            return Err(io::Error::other(Refusal::too_large("the answer", call.max_output())));
        }
        pass(&veil.push(&buffer[..len]))?;
    }
    pass(&veil.finish(b""))?;
    if in_chunks {
        write_chunk(guest, b"")?;
    }
    Ok(total as u64)
}
