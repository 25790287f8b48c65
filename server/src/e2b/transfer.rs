//! `/files`: whole files in and out, and the signed URLs for that.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Multipart, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use flate2::read::MultiGzDecoder;
use futures_util::{Stream, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use thawbox::image::Attributes;
use thawbox::{Error, Session, Transfer};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::extract::AsUser;
use super::metadata;
use crate::auth;
use crate::failure::{Failure, Result};
use crate::guest::{Account, Guest};
use crate::lasting::Lasting;
use crate::request::{self, Query, STALL_TIMEOUT};
use crate::service::Service;

const PIECE: u64 = 256 << 10;

/// More than a form's reader looks ahead, so that a file that is too large is refused as such.
const FORM_SLACK: u64 = 16 << 20;

#[derive(Deserialize)]
pub struct Target {
    path: Option<String>,
    username: Option<String>,
    signature: Option<String>,
    signature_expiration: Option<u64>,
}

pub fn is_signed(uri: &Uri) -> bool {
    let target = axum::extract::Query::<Target>::try_from_uri(uri);
    uri.path() == "/files" && target.is_ok_and(|target| target.signature.is_some())
}

/// The sandbox whose token has signed this URL, which does not name it.
pub fn signer(service: &Service, method: &Method, uri: &Uri) -> Result<Arc<Lasting>> {
    let refuse = |why| Failure::new(StatusCode::UNAUTHORIZED, format!("the URL's signature {why}"));
    let target =
        axum::extract::Query::<Target>::try_from_uri(uri).map_err(|_| refuse("is not valid"))?.0;
    let signature = target.signature.ok_or_else(|| refuse("is missing"))?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    if target.signature_expiration.is_some_and(|end| end < now) {
        // In E2B's words, which its clients' users may look for.
        return Err(Failure::new(StatusCode::UNAUTHORIZED, "signature is already expired"));
    }
    let operation = if method == Method::GET { "read" } else { "write" };
    let (path, user) = (target.path.unwrap_or_default(), target.username.unwrap_or_default());
    let end = target.signature_expiration.map(|end| format!(":{end}")).unwrap_or_default();
    let signed = service.sandboxes.all().into_iter().find(|sandbox| {
        let digest = Sha256::digest(format!("{path}:{operation}:{user}:{}{end}", sandbox.token));
        auth::is_secret(&signature, &format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(digest)))
    });
    signed.ok_or_else(|| refuse("is that of no sandbox"))
}

pub async fn download(
    AsUser(guest, user): AsUser,
    Query(target): Query<Target>,
) -> Result<Response> {
    respond_with_file(guest, user.resolve(&target.path.ok_or_else(no_path)?), ()).await
}

/// `held` is dropped once the file has been sent.
pub async fn respond_with_file(
    guest: Arc<Guest>,
    path: PathBuf,
    held: impl Send + 'static,
) -> Result<Response> {
    let ((announce, size), (pieces, receiver)) = (oneshot::channel(), mpsc::channel(4));
    let sending = tokio::spawn(async move {
        let (_turn, _held) = (guest.transfers.acquire().await, held);
        guest.call(move |_, view| send(view, &path, announce, &pieces)).await
    });
    let Ok(size) = size.await else {
        return Err(sending
            .await
            .ok()
            .and_then(Result::err)
            .unwrap_or(Failure::gone("it sent no file")));
    };
    // If the copy fails now, the client sees that the body is short.
    let body = Body::from_stream(crate::stream::of(receiver).map(io::Result::Ok));
    let kind = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((kind, [(header::CONTENT_LENGTH, size)], body).into_response())
}

fn send(
    view: &mut Session,
    path: &Path,
    announce: oneshot::Sender<u64>,
    pieces: &mpsc::Sender<Vec<u8>>,
) -> Result<()> {
    view.try_stat(path, true)?.ok_or_else(|| Failure::missing(path))?;
    let sent = view.read_with(path, Transfer::default().timeout(None), |size, content| {
        announce.send(size).map_err(|_| ErrorKind::BrokenPipe)?;
        loop {
            let mut piece = Vec::new();
            if content.take(PIECE).read_to_end(&mut piece)? == 0 {
                return Ok(());
            }
            let sent = Handle::current().block_on(timeout(STALL_TIMEOUT, pieces.send(piece)));
            sent?.map_err(|_| ErrorKind::BrokenPipe)?;
        }
    });
    match sent {
        Err(Error::GuestFile { path, cause }) if cause.kind() == ErrorKind::Unsupported => {
            Err(Failure::invalid(format!("{path} is no file with an end; read it with a command")))
        }
        sent => Ok(sent?),
    }
}

pub async fn upload(
    State(service): State<Arc<Service>>,
    Extension(sandbox): Extension<Arc<Lasting>>,
    AsUser(guest, user): AsUser,
    Query(target): Query<Target>,
    request: Request,
) -> Result<axum::Json<Vec<Value>>> {
    let headers = request.headers();
    let header = |name: header::HeaderName| auth::text(headers, name.as_str()).unwrap_or_default();
    let is_form = header(header::CONTENT_TYPE).starts_with("multipart/");
    let is_gzip = match header(header::CONTENT_ENCODING) {
        "" | "identity" => false,
        "gzip" if !is_form => true,
        other => {
            return Err(Failure::unsupported(
                &format!("this upload in {other}"),
                "send it as it is",
            ));
        }
    };
    let (limit, disk) = (service.config.max_upload, sandbox.record().room());
    let (room, excess) = if disk < limit {
        let message = format!(
            "no space for the upload: it is larger than the sandbox's {} MiB of disk",
            disk >> 20
        );
        (disk, Failure::new(StatusCode::INSUFFICIENT_STORAGE, message))
    } else {
        (limit, request::too_large(limit))
    };
    if request::length(headers).is_some_and(|len| len > room) {
        return Err(excess);
    }
    let metadata = metadata::from_headers(headers)?;
    let receive = move |_: &_, view: &mut Session| {
        metadata::check(view, &metadata)?;
        let mut upload =
            Upload { view, user, service: &service, metadata, room, excess, written: Vec::new() };
        if is_form {
            upload.take_form(request, target.path)?;
        } else {
            let (path, body) = (
                target.path.ok_or_else(no_path)?,
                Reader::new(request.into_body().into_data_stream()),
            );
            if is_gzip {
                upload.take(&path, MultiGzDecoder::new(body))
            } else {
                upload.take(&path, body)
            }?;
        }
        Ok(upload.written)
    };
    let _turn = guest.transfers.acquire().await;
    guest.call(receive).await.map(axum::Json)
}

struct Upload<'a> {
    view: &'a mut Session,
    user: Account,
    service: &'a Service,
    /// What each file gets.
    metadata: Attributes,
    /// The bytes that the request may still bring.
    room: u64,
    /// The answer if it brings more.
    excess: Failure,
    written: Vec<Value>,
}

impl Upload<'_> {
    /// A path in the query outranks a file's name.
    fn take_form(&mut self, request: Request, path: Option<String>) -> Result<()> {
        let unreadable = |text: String| Failure::invalid(format!("cannot read the form: {text}"));
        // What lies between the files counts too.
        let most = self.room.saturating_add(FORM_SLACK) as usize;
        let request = request.map(|body| Body::new(http_body_util::Limited::new(body, most)));
        let runtime = Handle::current();
        let mut form = runtime
            .block_on(Multipart::from_request(request, &()))
            .map_err(|it| unreadable(it.body_text()))?;
        loop {
            let field = runtime
                .block_on(timeout(STALL_TIMEOUT, form.next_field()))
                .map_err(|_| request::stalled())?;
            let Some(field) = field.map_err(|error| unreadable(error.body_text()))? else {
                return Ok(());
            };
            if field.name() == Some("file") {
                let path = path.as_deref().or(field.file_name()).ok_or_else(no_path)?.to_owned();
                self.take(&path, Reader::new(field))?;
            }
        }
    }

    /// Nothing in the guest changes unless all of `content` arrives.
    fn take(&mut self, path: &str, mut content: impl Read) -> Result<()> {
        let unreadable = |cause: io::Error| {
            let other = |cause| Failure::invalid(format!("cannot take the upload: {cause}"));
            cause.downcast().unwrap_or_else(other)
        };
        let (mut spool, mut piece) = (self.service.requests.open(), vec![0; PIECE as usize]);
        while let len @ 1.. = content.read(&mut piece).map_err(unreadable)? {
            self.room = self.room.checked_sub(len as u64).ok_or_else(|| self.excess.clone())?;
            spool.accept(&piece[..len])?;
        }
        let path = self.user.resolve(path);
        self.view.write_from(&path, self.user.ids(), spool.len(), spool)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut written = json!({"name": name, "type": "file", "path": path.to_string_lossy()});
        metadata::replace(self.view, &path, &self.metadata)?;
        if !self.metadata.is_empty() {
            written["metadata"] = json!(metadata::from_attributes(&self.metadata));
        }
        self.written.push(written);
        Ok(())
    }
}

/// Reads a body on a thread that may block.
struct Reader<S> {
    pieces: S,
    piece: Bytes,
}

impl<S> Reader<S> {
    fn new(pieces: S) -> Self {
        Self { pieces, piece: Bytes::new() }
    }
}

impl<S: Stream<Item = Result<Bytes, E>> + Unpin, E: ToString> Read for Reader<S> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            match Handle::current().block_on(request::next_piece(self.pieces.next())) {
                Ok(Some(piece)) => self.piece = piece,
                Ok(None) => return Ok(0),
                Err(failure) => return Err(io::Error::other(failure)),
            }
        }
        (&self.piece.split_to(into.len().min(self.piece.len()))[..]).read(into)
    }
}

fn no_path() -> Failure {
    Failure::invalid("the request names no path")
}
