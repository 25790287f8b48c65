//! Pulls an image from a registry.

mod download;
mod failure;
mod redirect;
mod token;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response};
use thawbox::Progress;
use tokio::runtime::Runtime;

use self::failure::{Failure, read, retry, send};
use self::token::Challenge;
use crate::cache::Cache;
use crate::credentials::Credentials;
use crate::digest::{Check, Digest};
use crate::manifest::{self, Documents, Image, MAX_DOCUMENT};
use crate::oci::Descriptor;
use crate::reference::Reference;
use crate::{Error, Limits, Result, credentials};

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const USER_AGENT: &str = concat!("thawbox/", env!("CARGO_PKG_VERSION"));
/// How long a login serves that has no end of its own.
const DAY: Duration = Duration::from_secs(86_400);

/// One image's repository, which has accepted our credentials.
pub struct Repository {
    session: Session,
    runtime: Runtime,
    /// The index or manifest that the reference names.
    top: Vec<u8>,
}

struct Session {
    http: Client,
    scheme: &'static str,
    reference: Reference,
    credentials: Credentials,
    /// What the registry is shown, and when that is due for renewal.
    login: RefCell<(Credentials, Instant)>,
}

impl Repository {
    /// With no `credentials` given, those of this user's Docker are shown.
    pub fn connect(
        reference: &Reference,
        plain_http: bool,
        credentials: Option<Credentials>,
    ) -> Result<Self> {
        let credentials = credentials.map_or_else(|| credentials::find(&reference.registry), Ok)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(thawbox::Error::system("pull"))?;
        let mut session =
            Session::new(reference, if plain_http { "http" } else { "https" }, credentials)?;
        if !plain_http
            && thawbox_tls::is_loopback(reference.host())
            && runtime.block_on(session.ping()).is_err_and(|failure| failure.is_not_tls())
        {
            session.scheme = "http";
        }
        let name = reference.digest.as_ref().map(Digest::to_string).or(reference.tag.clone());
        let top = runtime.block_on(session.manifest(&name.unwrap_or_default()))?;
        if let Some(digest) = &reference.digest {
            Check::bytes(digest, &top, "the manifest")?;
        }
        Ok(Self { session, runtime, top })
    }

    /// Changes when the tag is moved.
    pub fn version(&self) -> String {
        format!("sha256:{}", crate::digest::sha256(&self.top))
    }

    pub fn pull(
        mut self,
        cache: &Cache,
        limits: Limits,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Image> {
        let (config, layers) = manifest::resolve(self.top.clone(), &mut self)?;
        if layers.iter().map(|it| it.size).fold(0, u64::saturating_add) > limits.bytes {
            return Err(Error::TooLarge(limits.bytes));
        }
        let layers = self.runtime.block_on(self.session.layers(&layers, cache, progress))?;
        Ok(Image { config, layers })
    }
}

impl Documents for Repository {
    fn manifest(&mut self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        self.runtime.block_on(self.session.manifest(&descriptor.digest.to_string()))
    }

    fn config(&mut self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        if descriptor.size > MAX_DOCUMENT as u64 {
            return Err(Error::damaged("the image's configuration", "it is too long"));
        }
        let mut bytes = Vec::new();
        let take = |chunk: &[u8]| {
            bytes.extend(chunk);
            Ok(())
        };
        self.runtime.block_on(self.session.blob(descriptor, "the image's configuration", take))?;
        Ok(bytes)
    }
}

impl Session {
    fn new(reference: &Reference, scheme: &'static str, credentials: Credentials) -> Result<Self> {
        let http = thawbox_tls::http_client(reference.host()).user_agent(USER_AGENT);
        let http = http.redirect(reqwest::redirect::Policy::none());
        let http = http.connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT).build();
        let http = http.map_err(|cause| Failure::from(cause).explain(reference, &credentials))?;
        let login = RefCell::new((Credentials::None, Instant::now()));
        Ok(Self { http, scheme, reference: reference.clone(), credentials, login })
    }

    fn url(&self, path: &str) -> String {
        format!("{}://{}/v2/{path}", self.scheme, self.reference.authority())
    }

    async fn ping(&self) -> Result<Response, Failure> {
        redirect::follow(self.http.get(self.url(""))).await
    }

    /// A request for `path` in the repository. A redirect to another host drops its credentials.
    async fn get(&self, path: &str) -> Result<RequestBuilder, Failure> {
        self.log_in().await?;
        let request = self.http.get(self.url(&format!("{}/{path}", self.reference.repository)));
        Ok(match &self.login.borrow().0 {
            Credentials::Token(token) => request.bearer_auth(token),
            Credentials::Password { user, password } => request.basic_auth(user, Some(password)),
            Credentials::None | Credentials::RefreshToken(_) => request,
        })
    }

    /// Comes before each request, since a pull can outlast a token.
    async fn log_in(&self) -> Result<(), Failure> {
        let now = Instant::now();
        if now < self.login.borrow().1 {
            return Ok(());
        }
        let response = self.ping().await?;
        if let status @ (408 | 429 | 500..) = response.status().as_u16() {
            return Err(Failure::Passing(format!("it answers with status {status}")));
        }
        let asks = response.headers().contains_key(WWW_AUTHENTICATE);
        let (shown, life) = match (&self.credentials, Challenge::of(&response)?) {
            (Credentials::Password { .. }, _) if !asks => (Credentials::None, DAY),
            (own @ Credentials::Token(_), _) | (own, None) => (own.clone(), DAY),
            (own, Some(challenge)) => {
                let token = challenge.answer(&self.http, own, &self.reference.repository).await?;
                (Credentials::Token(token.text), token.life.min(DAY))
            }
        };
        self.login.replace((shown, now + life / 2));
        Ok(())
    }

    /// The index or manifest with this tag or digest.
    async fn manifest(&self, name: &str) -> Result<Vec<u8>> {
        let attempt = async || {
            let request = self.get(&format!("manifests/{name}")).await?;
            let response = send(request.header(ACCEPT, MANIFESTS)).await?;
            let claimed = response.headers().get("docker-content-digest");
            let claimed = claimed.and_then(|it| it.to_str().ok()?.parse::<Digest>().ok());
            let bytes = read(response).await?;
            if let Some(digest) = claimed {
                Check::bytes(&digest, &bytes, "the manifest").map_err(Failure::Final)?;
            }
            Ok(bytes)
        };
        retry(attempt).await.map_err(|failure| failure.explain(&self.reference, &self.credentials))
    }
}
