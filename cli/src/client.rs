//! An HTTP client of `thawbox serve`.

use std::env::{self, VarError};
use std::io::Read;
use std::time::Duration;

use reqwest::blocking::{ClientBuilder, RequestBuilder, Response};
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use thawbox::{Error, Result, printable};
use thawbox_server::Config;
use thawbox_tls::{is_loopback, root_cause};

/// The most that is read of an error's body.
pub const MAX_ERROR_BODY: u64 = 16 << 10;

/// The most that is read of an answer in JSON.
const MAX_ANSWER: u64 = 256 << 20;

/// The header that carries the key.
const KEY: &str = "x-api-key";

#[derive(Clone)]
pub struct Client {
    http: reqwest::blocking::Client,
    base: Url,
    key: Option<String>,
}

/// `$THAWBOX_API_KEY`, unless it is empty.
pub fn key_from_env() -> Result<Option<String>> {
    match env::var("THAWBOX_API_KEY") {
        Err(VarError::NotUnicode(_)) => Err(failure("THAWBOX_API_KEY is not text".into())),
        key => Ok(key.ok().filter(|key| !key.is_empty())),
    }
}

impl Client {
    /// A client of the server at `url`, else at `$THAWBOX_URL`, else at the default address.
    pub fn new(url: Option<&str>) -> Result<Self> {
        let from_env = env::var("THAWBOX_URL").ok().filter(|url| !url.is_empty());
        let url = url.or(from_env.as_deref()).unwrap_or(Config::DEFAULT_ADDRESS);
        let whole = if url.contains("://") { url.into() } else { format!("http://{url}") };
        let base = Url::parse(&whole).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            failure(format!("{url:?} is not a server's URL; write http://HOST:PORT"))
        })?;
        // A command may be silent for hours.
        let http = ClientBuilder::from(settings(&base)).timeout(None).build();
        let http = http.map_err(|error| failure(root_cause(&error)))?;
        Ok(Self { http, base, key: key_from_env()? })
    }

    /// A request for the path with these parts, each of which is taken as text. It carries the key.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let request = self.http.request(method, self.url(path));
        self.key.iter().fold(request, |request, key| request.header(KEY, key))
    }

    /// The same for a `GET` that switches protocols, which only an async client can follow.
    pub fn upgrade_request(&self, path: &[&str]) -> Result<reqwest::RequestBuilder> {
        let http = settings(&self.base).http1_only().build();
        let request = http.map_err(|error| failure(root_cause(&error)))?.get(self.url(path));
        Ok(self.key.iter().fold(request, |request, key| request.header(KEY, key)))
    }

    /// Sends a request. Any status but success is an error, with the server's message.
    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        check(self.send_unchecked(request)?)
    }

    pub fn send_unchecked(&self, request: RequestBuilder) -> Result<Response> {
        request.send().map_err(|error| self.unreachable(&error))
    }

    pub fn unreachable(&self, error: &reqwest::Error) -> Error {
        let remedy = match error.is_connect() {
            true => "; start `thawbox serve`, or name a server with --remote or THAWBOX_URL",
            false => "",
        };
        let server = self.base.origin().ascii_serialization();
        failure(format!("cannot reach {server}: {}{remedy}", root_cause(error)))
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut parts) = url.path_segments_mut() {
            parts.pop_if_empty().extend(path);
        }
        url
    }
}

fn settings(server: &Url) -> reqwest::ClientBuilder {
    let host = server.host_str().unwrap_or_default();
    // A redirect would take the key along.
    let builder = thawbox_tls::http_client(host)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(30));
    // Reading the system's certificates would take longer than the request.
    if is_loopback(host) && server.scheme() == "http" {
        builder.tls_certs_only([])
    } else {
        builder
    }
}

/// Makes an error of any status but success.
pub fn check(response: Response) -> Result<Response> {
    let status = response.status();
    if status.is_success() { Ok(response) } else { Err(refusal(status, response)) }
}

/// The error that an answer stands for, with the server's message.
pub fn refusal(status: StatusCode, body: impl Read) -> Error {
    let body = serde_json::from_reader::<_, serde_json::Value>(body.take(MAX_ERROR_BODY));
    let message = body.ok().and_then(|body| body["message"].as_str().map(printable));
    let message = message.unwrap_or_else(|| format!("the server answered {status}"));
    let remedy = if status == StatusCode::UNAUTHORIZED { " (set THAWBOX_API_KEY)" } else { "" };
    failure(message + remedy)
}

pub fn read_json<T: DeserializeOwned>(response: Response) -> Result<T> {
    serde_json::from_reader(std::io::BufReader::new(response.take(MAX_ANSWER)))
        .map_err(|error| failure(format!("cannot read the server's answer: {error}")))
}

/// An error of the server's, or in reaching it.
pub fn failure(message: String) -> Error {
    Error::InvalidInput(message)
}
