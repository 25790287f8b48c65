//! A guest's HTTP request, as `ureq-proto` parses it, and the answer to one that is refused.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use percent_encoding::{AsciiSet, percent_encode};
use serde_json::json;
use thawbox::Connection;
use thawbox::tools::{Code, Refusal};
use ureq_proto::BodyMode;
use ureq_proto::http::{self, StatusCode};
use ureq_proto::server::state::{RecvBody, RecvRequest};
use ureq_proto::server::{RecvRequestResult, Reply};

/// The most that is held unparsed, and so the longest head.
const BUFFER: usize = 64 << 10;

/// A guest's connection. Reading it gives first what has come beyond the last request's head.
pub struct Guest<C = Connection> {
    pub connection: C,
    /// Why the proxy has not reached a server, in the words of RFC 9209.
    pub proxy_error: Option<&'static str>,
    unread: Vec<u8>,
}

pub struct Request {
    pub head: http::Request<()>,
    body: Option<Reply<RecvBody>>,
    /// What the client waits for before it sends the body.
    invitation: Vec<u8>,
}

impl<C: Read + Write> Guest<C> {
    pub fn new(connection: C) -> Self {
        Self { connection, proxy_error: None, unread: Vec::new() }
    }

    /// There is none if the guest has hung up without a word.
    pub fn request(&mut self) -> Result<Option<Request>, Refusal> {
        let invalid = |cause| Refusal::invalid(format!("it is not HTTP/1: {cause}"));
        let mut reply = Reply::new().map_err(invalid)?;
        // Some APIs take a body with `GET` or `DELETE`.
        reply.force_recv_body();
        let mut seen = 0_usize;
        let parse_whole = |input: &[u8]| {
            // Parsing it at every read would cost the host more than it costs the guest.
            let new = &input[std::mem::replace(&mut seen, input.len()).saturating_sub(2)..];
            let has = |end: &[u8]| new.windows(end.len()).any(|it| it == end);
            if has(b"\n\r\n") || has(b"\n\n") {
                parse_head(&mut reply, input)
            } else {
                Ok((0, None))
            }
        };
        let head = match self.parse(parse_whole) {
            Ok(head) => head,
            Err(_) if self.unread.is_empty() => return Ok(None),
            Err(cause) => {
                let unfinished =
                    |_| Refusal::invalid("the request's head is unfinished, or too long");
                return Err(cause.downcast().map_or_else(unfinished, invalid));
            }
        };
        let mut invitation = vec![0; 32];
        let (len, body) = match reply.proceed() {
            Some(RecvRequestResult::RecvBody(body)) => (0, Some(body)),
            Some(RecvRequestResult::Send100(it)) => {
                it.accept(&mut invitation).map(|(len, body)| (len, Some(body))).map_err(invalid)?
            }
            _ => (0, None),
        };
        invitation.truncate(len);
        Ok(Some(Request { head, body, invitation }))
    }

    /// Gives `take` the request's body, of at most `most` bytes, piece by piece.
    pub fn read_body(
        &mut self,
        request: &mut Request,
        most: u64,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), Refusal> {
        let broken = |cause: io::Error| match cause.downcast::<ureq_proto::Error>() {
            Ok(cause) => Refusal::invalid(format!("the request's body is malformed: {cause}")),
            Err(cause) => Refusal::failed(format!("the request's body is cut short: {cause}")),
        };
        let too_large = || Refusal::too_large("the body", most as usize);
        if request.body_len().is_some_and(|len| len > most) {
            return Err(too_large());
        }
        self.connection.write_all(&request.invitation).map_err(broken)?;
        let (mut piece, mut room) = (vec![0; BUFFER], most);
        while let Some(body) = request.body.as_mut().filter(|body| !body.is_ended()) {
            let len = self.parse(|input| {
                body.read(input, &mut piece).map(|(used, len)| (used, (used > 0).then_some(len)))
            });
            let piece = &piece[..len.map_err(broken)?];
            room = room.checked_sub(piece.len() as u64).ok_or_else(too_large)?;
            if !piece.is_empty() {
                take(piece).map_err(broken)?;
            }
        }
        Ok(())
    }

    /// Reads until `step` has something. It says how much of its input it has used.
    fn parse<T>(
        &mut self,
        mut step: impl FnMut(&[u8]) -> Result<(usize, Option<T>), ureq_proto::Error>,
    ) -> io::Result<T> {
        let mut more = [0; BUFFER];
        loop {
            let (used, parsed) = step(&self.unread).map_err(io::Error::other)?;
            self.unread.drain(..used);
            if let Some(parsed) = parsed {
                return Ok(parsed);
            }
            let more = &mut more[self.unread.len()..];
            match self.connection.read(more)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                len => self.unread.extend(&more[..len]),
            }
        }
    }
}

/// Clients such as curl send some characters of a URL as they were typed, which no URL may hold.
fn parse_head(
    reply: &mut Reply<RecvRequest>,
    input: &[u8],
) -> Result<(usize, Option<http::Request<()>>), ureq_proto::Error> {
    const UNFIT: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');
    let line = input.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let escaped = percent_encode(line, UNFIT).to_string();
    let (used, head) = reply.try_request(&[escaped.as_bytes(), &input[line.len()..]].concat())?;
    Ok((used.saturating_sub(escaped.len() - line.len()), head))
}

impl<C: Read> Read for Guest<C> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            return self.connection.read(into);
        }
        self.unread.as_slice().read(into).inspect(|&len| drop(self.unread.drain(..len)))
    }
}

impl Request {
    /// The body's length, unless it comes in chunks.
    pub fn body_len(&self) -> Option<u64> {
        match self.body.as_ref().map(Reply::<RecvBody>::body_mode) {
            Some(BodyMode::Chunked) => None,
            Some(BodyMode::LengthDelimited(len)) => Some(len),
            _ => Some(0),
        }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&str, String)> {
        let all = self.head.headers().iter();
        all.map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes()).into()))
    }
}

pub fn write_chunk(mut sink: impl Write, bytes: &[u8]) -> io::Result<()> {
    sink.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
}

/// Answers in the form that model SDKs show. Of a tunnel's refusal, clients show only the first line.
pub fn send_refusal(guest: &mut Guest, refusal: &Refusal) {
    let status = match refusal.code {
        Code::UnknownTool => StatusCode::NOT_FOUND,
        Code::InvalidArguments => StatusCode::BAD_REQUEST,
        Code::Forbidden | Code::CallLimit => StatusCode::FORBIDDEN,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::Timeout => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    };
    let body =
        json!({"error": {"type": refusal.code.name(), "message": refusal.message}}).to_string();
    let retry =
        refusal.retry_after.map(|it| format!("retry-after: {}\r\n", it.as_secs_f64().ceil()));
    let reason = guest.proxy_error.map(|it| format!("proxy-status: thawbox; error={it}\r\n"));
    let answer = format!(
        "HTTP/1.1 {} {:.200}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n{}{}\
         connection: close\r\n\r\n{body}",
        status.as_u16(),
        refusal.message.replace(|it: char| !it.is_ascii_graphic(), " "),
        body.len(),
        retry.unwrap_or_default(),
        reason.unwrap_or_default(),
    );
    // A client reads the answer only after it has sent its body.
    let connection = guest.connection.clone();
    let _ = (&connection).write_all(answer.as_bytes());
    connection.finish();
    connection.set_timeout(Some(Duration::from_secs(1)));
    let _ = io::copy(&mut guest.take(64 << 20), &mut io::sink());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A client that sends its bytes so many at a time, and keeps what it is told.
    struct Client(&'static [u8], usize, Vec<u8>);

    impl Read for Client {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            (&mut self.0).take(self.1 as u64).read(into)
        }
    }

    impl Write for Client {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.2.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    /// The body, what follows it and what the client was told, or else the refusal's message.
    fn receive(sent: &'static str, step: usize) -> String {
        let (mut guest, mut seen) = (Guest::new(Client(sent.as_bytes(), step, vec![])), vec![]);
        let received = guest.request().and_then(|request| {
            guest.read_body(&mut request.unwrap(), 8, |piece| Write::write_all(&mut seen, piece))
        });
        seen.push(b'|');
        guest.read_to_end(&mut seen).unwrap();
        seen.extend(guest.connection.2);
        received.map_or_else(|it| it.message, |()| String::from_utf8(seen).unwrap())
    }

    #[test]
    fn a_body_ends_where_its_request_says_however_it_arrives() {
        for (rest, expected) in [
            ("\r\nnext", "|next"),
            ("Content-Length: 2\r\n\r\nabnext", "ab|next"),
            ("Content-Length: 1\r\nExpect: 100-continue\r\n\r\na", "a|HTTP/1.1 100 Continue"),
            ("Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\nnext", "abc|next"),
            ("Content-Length: 9\r\n\r\n", "the body"),
            ("Transfer-Encoding: chunked\r\n\r\n9\r\n123456789\r\n", "the body"),
            ("Content-Length: 2\r\n\r\na", "the request's body is cut short"),
            ("Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "it is not HTTP/1"),
            ("Transfer-Encoding: gzip\r\n\r\nab", "it is not HTTP/1"),
            ("Transfer-Encoding: chunked\r\n\r\nx\r\n", "the request's body is malformed"),
            ("Name: value", "the request's head is unfinished"),
            (&format!("Name: {}\r\n\r\n", "a".repeat(BUFFER)), "the request's head is unfinished"),
        ] {
            for method in ["POST", "GET", "DELETE"] {
                let sent = format!("{method} /é?q=\"a\">1 HTTP/1.1\r\n{rest}").leak();
                for received in [1, 7, BUFFER].map(|step| receive(sent, step)) {
                    assert!(received.starts_with(expected), "{sent:.99?}: {received:?}");
                }
            }
        }
    }
}
