//! Pulls an image from a registry.

mod download;
mod failure;
mod token;

use std::cell::Cell;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use oci_spec::image::Descriptor;
use thawbox::Progress;
use tokio::runtime::Runtime;

use self::failure::{Failure, retry};
use self::token::Challenge;
use crate::cache::Cache;
use crate::credentials::Credentials;
use crate::digest::Check;
use crate::manifest::{self, Documents, Image, MAX_DOCUMENT};
use crate::{Error, Limits, Result, credentials};

const MANIFESTS: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];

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
    client: Client,
    /// For the challenge and the token server.
    http: reqwest::Client,
    scheme: &'static str,
    reference: Reference,
    credentials: Credentials,
    next_login: Cell<Instant>,
}

impl Repository {
    pub fn connect(reference: &Reference, plain_http: bool) -> Result<Self> {
        #[expect(deprecated, reason = "the post-quantum provider would add a large C library")]
        let provider = rustls::crypto::ring::default_provider();
        // It fails only if there is a provider already.
        let _ = provider.install_default();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| thawbox::Error::System { action: "pull", cause })?;
        let credentials = credentials::find(reference.registry())?;
        let session = |protocol| Session::new(reference, credentials.clone(), protocol);

        let mut chosen =
            session(if plain_http { ClientProtocol::Http } else { ClientProtocol::Https })?;
        if !plain_http
            && is_loopback(reference.registry())
            && runtime.block_on(chosen.ping()).is_err_and(|failure| failure.is_not_tls())
        {
            chosen = session(ClientProtocol::Http)?;
        }
        let top = runtime.block_on(retry(async || chosen.manifest(reference).await));
        let top = top.map_err(|failure| failure.explain(&chosen))?;
        if let Some(digest) = reference.digest().and_then(|digest| digest.parse().ok()) {
            Check::bytes(&digest, &top, "the manifest")?;
        }
        Ok(Self { session: chosen, runtime, top })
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
        if layers.iter().map(Descriptor::size).fold(0, u64::saturating_add) > limits.bytes {
            return Err(Error::TooLarge(limits.bytes));
        }
        let layers = self.runtime.block_on(self.session.layers(&layers, cache, progress))?;
        Ok(Image { config, layers })
    }
}

impl Documents for Repository {
    fn manifest(&mut self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        let reference = self.session.reference.clone_with_digest(descriptor.digest().to_string());
        let fetched =
            self.runtime.block_on(retry(async || self.session.manifest(&reference).await));
        fetched.map_err(|failure| failure.explain(&self.session))
    }

    fn config(&mut self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        if descriptor.size() > MAX_DOCUMENT as u64 {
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
    fn new(
        reference: &Reference,
        credentials: Credentials,
        protocol: ClientProtocol,
    ) -> Result<Self> {
        let scheme = if protocol == ClientProtocol::Http { "http" } else { "https" };
        let mut config = ClientConfig {
            protocol,
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            user_agent: USER_AGENT,
            // `log_in` knows better when a token ends.
            default_token_expiration_secs: DAY.as_secs() as usize,
            ..ClientConfig::default()
        };
        let mut http = reqwest::Client::builder().user_agent(USER_AGENT);
        http = http.connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT);
        if is_loopback(reference.registry()) {
            // Only naming a proxy, to be used for no host, keeps the client from the environment's.
            (config.http_proxy, config.no_proxy) =
                (Some("http://localhost".into()), Some("*,0.0.0.0/0,::/0".into()));
            http = http.no_proxy();
        }
        let failed = |failure: Failure| Error::Registry {
            registry: reference.registry().into(),
            reason: failure.reason(),
        };
        Ok(Self {
            client: Client::try_from(config).map_err(|cause| failed(cause.into()))?,
            http: http.build().map_err(|cause| failed(Failure::broken(&cause)))?,
            scheme,
            reference: reference.clone(),
            credentials,
            next_login: Cell::new(Instant::now()),
        })
    }

    async fn ping(&self) -> Result<reqwest::Response, Failure> {
        let url = format!("{}://{}/v2/", self.scheme, self.reference.resolve_registry());
        self.http.get(url).send().await.map_err(|cause| Failure::broken(&cause))
    }

    /// Comes before each request, since a pull can outlast a token.
    async fn log_in(&self) -> Result<(), Failure> {
        let now = Instant::now();
        if now < self.next_login.get() {
            return Ok(());
        }
        let response = self.ping().await?;
        if let status @ (408 | 429 | 500..) = response.status().as_u16() {
            return Err(Failure::Passing(format!("it answers with status {status}")));
        }
        let (auth, life) = match (self.credentials.clone(), Challenge::of(&response)?) {
            (Credentials::Token(token), _) => (RegistryAuth::Bearer(token), DAY),
            (credentials, Some(challenge)) => {
                let repository = self.reference.repository();
                let token = challenge.answer(&self.http, &credentials, repository).await?;
                (RegistryAuth::Bearer(token.text), token.life.min(DAY))
            }
            (Credentials::Password { user, password }, None) => {
                (RegistryAuth::Basic(user, password), DAY)
            }
            (_, None) => (RegistryAuth::Anonymous, DAY),
        };
        self.client.auth(&self.reference, &auth, RegistryOperation::Pull).await?;
        self.next_login.set(now + life / 2);
        Ok(())
    }

    async fn manifest(&self, reference: &Reference) -> Result<Vec<u8>, Failure> {
        self.log_in().await?;
        // The client keeps to what it was given at the login.
        let unused = RegistryAuth::Anonymous;
        Ok(self.client.pull_manifest_raw(reference, &unused, &MANIFESTS).await?.0.into())
    }
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = host.map_or(registry, |(host, _)| host).trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loopback_may_go_without_tls() {
        for name in ["localhost", "localhost:5000", "127.0.0.1:5000", "127.9.9.9", "[::1]:5000"] {
            assert!(super::is_loopback(name), "{name}");
        }
        for name in ["docker.io", "localhost.example", "127.0.0.1.example:80", "10.0.0.1:5000"] {
            assert!(!super::is_loopback(name), "{name}");
        }
    }
}
