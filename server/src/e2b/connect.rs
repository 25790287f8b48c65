//! The Connect protocol in JSON: calls with one message each way, and streams of framed messages.

use std::io::Read;
use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use futures_util::{Stream, StreamExt, stream};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::service::Service;
use crate::spool::Spool;
use crate::{auth, request};

pub const MAX_MESSAGE: usize = 16 << 20;

const STREAM: &str = "application/connect+json";
const IS_LAST: u8 = 2;

/// The one message of a request whose answer is a stream.
pub struct Framed<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Service>> for Framed<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self> {
        let mut bytes = request::read(service, request, MAX_MESSAGE).await?;
        take_message(&mut bytes)?.map(Self).ok_or_else(cut_short)
    }
}

/// Takes the first message from `bytes`, if it is whole.
fn take_message<T: DeserializeOwned>(bytes: &mut Vec<u8>) -> Result<Option<T>> {
    let Some((&[flags, a, b, c, d], rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let len = u32::from_be_bytes([a, b, c, d]) as usize;
    if flags != 0 {
        return Err(Failure::unsupported("compressed messages", "send them as they are"));
    } else if len > MAX_MESSAGE {
        return Err(request::too_large(MAX_MESSAGE as u64));
    }
    let message = rest.get(..len).map(request::parse).transpose()?;
    bytes.drain(..if message.is_some() { 5 + len } else { 0 });
    Ok(message)
}

/// Takes the first message from `spool`, if it is whole. `head` keeps its header until then.
pub fn take_spooled<T: DeserializeOwned>(
    spool: &mut Spool,
    head: &mut Vec<u8>,
) -> Result<Option<T>> {
    loop {
        let missing = head.last_chunk().map_or(5, |&len| u32::from_be_bytes(len).into());
        if spool.len() < missing {
            return Ok(None);
        }
        spool.take(missing).read_to_end(head).map_err(request::unreadable)?;
        if let Some(message) = take_message(head)? {
            head.shrink_to_fit();
            return Ok(Some(message));
        }
    }
}

pub fn cut_short() -> Failure {
    Failure::invalid("the request ends before its message does")
}

/// Sends `messages` up to the first failure, and `filler` whenever there has been none for a while.
pub fn respond(
    messages: impl Stream<Item = Result<Value>> + Send + 'static,
    filler: &Value,
) -> Response {
    let frames = stream::unfold(Some(Box::pin(messages)), async |messages| {
        let mut messages = messages?;
        Some(match messages.next().await {
            Some(Ok(message)) => (frame(0, &message), Some(messages)),
            Some(Err(failure)) => (frame(IS_LAST, &json!({"error": error(&failure)})), None),
            None => (frame(IS_LAST, &json!({})), None),
        })
    });
    crate::stream::respond(STREAM, frames, frame(0, filler))
}

/// Refuses Protobuf, and puts a handler's failure into Connect's form.
pub async fn translate_failure(request: Request, next: Next) -> Response {
    let kind = auth::text(request.headers(), header::CONTENT_TYPE.as_str()).unwrap_or_default();
    if !kind.contains("json") {
        let message = "Thawbox speaks Connect only in JSON";
        return Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message).into_response();
    }
    let is_stream = kind.starts_with(STREAM);
    let mut response = next.run(request).await;
    match response.extensions_mut().remove::<Failure>() {
        None => response,
        Some(failure) if is_stream => {
            let mut response = respond(stream::iter([Err(failure.clone())]), &Value::Null);
            response.extensions_mut().insert(failure);
            response
        }
        Some(failure) => failure.clone().respond_with(error(&failure)),
    }
}

/// A time as Protobuf's JSON has it.
pub fn timestamp(time: std::time::SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

fn error(failure: &Failure) -> Value {
    let code = match failure.status.as_u16() {
        400 | 413 => "invalid_argument",
        401 => "unauthenticated",
        404 => "not_found",
        408 | 504 => "deadline_exceeded",
        409 => "already_exists",
        429 | 507 => "resource_exhausted",
        501 => "unimplemented",
        502 | 503 => "unavailable",
        _ => "internal",
    };
    json!({"code": code, "message": failure.message})
}

fn frame(flags: u8, message: &Value) -> Vec<u8> {
    let json = message.to_string();
    [&[flags], &(json.len() as u32).to_be_bytes()[..], json.as_bytes()].concat()
}

/// Protobuf's bytes: Base64 in either alphabet, padded or not.
pub struct Binary(pub Vec<u8>);

impl<'de> Deserialize<'de> for Binary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const LENIENT: GeneralPurpose = GeneralPurpose::new(
            &base64::alphabet::STANDARD,
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
        );
        let text = String::deserialize(deserializer)?.replace('-', "+").replace('_', "/");
        LENIENT.decode(text).map(Self).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_any_split() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sent =
                Vec::from_iter((0..5).map(|_| json!({"a": "é".repeat(random.usize(..200))})));
            let bytes = Vec::from_iter(sent.iter().flat_map(|message| frame(0, message)));
            let (mut held, mut received) = (Vec::new(), Vec::<Value>::new());
            let mut spool = crate::spool::Spools::new("".into(), "tests", 0).open();
            for piece in bytes.chunks(random.usize(1..700)) {
                spool.accept(piece).unwrap();
                received
                    .extend(std::iter::from_fn(|| take_spooled(&mut spool, &mut held).unwrap()));
            }
            assert_eq!((received, held), (sent, Vec::new()));
        }
        let refusal = take_message::<Value>(&mut vec![0, 255, 0, 0, 0]).unwrap_err();
        assert_eq!(refusal.status, StatusCode::PAYLOAD_TOO_LARGE);
    }
}
