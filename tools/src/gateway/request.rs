//! Reads a guest's HTTP request with `httparse`, and answers one that is refused.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;

use reqwest::StatusCode;
use serde_json::json;
use thawbox::Connection;
use thawbox::tools::{Code, Refusal};

pub type Guest = BufReader<Connection>;

const MAX_HEAD: u64 = 64 << 10;
const MAX_HEADERS: usize = 128;

pub struct Head {
    pub method: String,
    pub target: String,
    pub takes_chunks: bool,
    pub headers: Vec<(String, String)>,
}

impl Head {
    /// There is none if the guest has hung up without a word.
    pub fn read(guest: &mut impl BufRead) -> Result<Option<Self>, Refusal> {
        let (mut bytes, mut guest) = (Vec::new(), guest.take(MAX_HEAD));
        while !bytes.ends_with(b"\n\r\n") && !bytes.ends_with(b"\n\n") {
            match guest.read_until(b'\n', &mut bytes) {
                Ok(1..) => {}
                _ if bytes.is_empty() => return Ok(None),
                _ => return Err(Refusal::invalid("the request's head is unfinished, or too long")),
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request
            .parse(&bytes)
            .map_err(|cause| Refusal::invalid(format!("it is not HTTP/1: {cause}")))?;
        let text = |header: &httparse::Header| {
            (header.name.into(), String::from_utf8_lossy(header.value).into())
        };
        Ok(Some(Self {
            method: request.method.unwrap_or_default().into(),
            target: request.path.unwrap_or_default().into(),
            takes_chunks: request.version == Some(1),
            headers: request.headers.iter().map(text).collect(),
        }))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, it)| it.trim())
    }

    /// The body's length, unless it comes in chunks.
    pub fn body_len(&self) -> Result<Option<u64>, Refusal> {
        match (self.get("transfer-encoding"), self.get("content-length").unwrap_or("0").parse()) {
            (Some(coding), _) if coding.eq_ignore_ascii_case("chunked") => Ok(None),
            (None, Ok(len)) => Ok(Some(len)),
            _ => Err(Refusal::invalid("the request's length is unclear")),
        }
    }

    /// Gives `take` the body, of at most `most` bytes, piece by piece.
    pub fn read_body(
        &self,
        guest: &mut Guest,
        most: u64,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), Refusal> {
        let broken = |cause| Refusal::failed(format!("the request's body is cut short: {cause}"));
        let (fixed, mut room) = (self.body_len()?, most);
        if self.get("expect").is_some() && fixed.is_none_or(|len| len <= most) {
            guest.get_ref().write_all(b"HTTP/1.1 100 Continue\r\n\r\n").map_err(broken)?;
        }
        loop {
            let len = fixed.map_or_else(|| chunk_len(guest), Ok).map_err(broken)?;
            room = room
                .checked_sub(len)
                .ok_or_else(|| Refusal::too_large("the body", most as usize))?;
            let mut part = guest.take(len);
            while part.limit() > 0 {
                let piece = part.fill_buf().map_err(broken)?;
                if piece.is_empty() {
                    return Err(broken(io::ErrorKind::UnexpectedEof.into()));
                }
                let len = take(piece).map(|()| piece.len()).map_err(broken)?;
                part.consume(len);
            }
            if fixed.is_some() || len == 0 {
                return Ok(());
            }
            line(guest).map_err(broken)?;
        }
    }
}

fn line(guest: &mut Guest) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    guest.take(256).read_until(b'\n', &mut line).map(|_| line)
}

fn chunk_len(guest: &mut Guest) -> io::Result<u64> {
    match httparse::parse_chunk_size(&line(guest)?) {
        Ok(httparse::Status::Complete((_, len))) => Ok(len),
        _ => Err(io::ErrorKind::InvalidData.into()),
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
    let answer = format!(
        "HTTP/1.1 {} {:.200}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n{}\
         connection: close\r\n\r\n{body}",
        status.as_u16(),
        refusal.message.replace(|it: char| !it.is_ascii_graphic(), " "),
        body.len(),
        retry.unwrap_or_default(),
    );
    // A client reads the answer only after it has sent its body.
    let connection = guest.get_ref().clone();
    let _ = (&connection).write_all(answer.as_bytes());
    connection.finish();
    connection.set_timeout(Some(Duration::from_secs(1)));
    let _ = io::copy(&mut guest.take(64 << 20), &mut io::sink());
}
