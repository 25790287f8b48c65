//! Pulls an image from a registry.

mod download;
mod failure;

use std::net::IpAddr;
use std::time::Duration;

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
use crate::cache::Cache;
use crate::digest::Check;
use crate::manifest::{self, Documents, Image, MAX_DOCUMENT};
use crate::{Error, Limits, Result, credentials};

const MANIFESTS: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];

/// One image's repository, which has accepted our credentials.
pub struct Repository {
    session: Session,
    runtime: Runtime,
    /// The index or manifest that the reference names.
    top: Vec<u8>,
}

struct Session {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
}

impl Repository {
    pub fn connect(reference: &Reference, plain_http: bool) -> Result<Self> {
        #[expect(deprecated, reason = "the post-quantum provider would add a large C library")]
        let provider = rustls::crypto::ring::default_provider();
        // It fails only if there is a provider already.
        let _ = provider.install_default();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| thawbox::Error::System { action: "pull", cause })?;
        let auth = credentials::find(reference.registry())?;
        let session = |protocol| Session::new(reference, auth.clone(), protocol);

        let mut chosen =
            session(if plain_http { ClientProtocol::Http } else { ClientProtocol::Https })?;
        if !plain_http
            && is_loopback(reference.registry())
            && runtime.block_on(chosen.log_in()).is_err_and(|failure| failure.is_not_tls())
        {
            chosen = session(ClientProtocol::Http)?;
        }
        let top = runtime.block_on(retry(async || {
            chosen.log_in().await?;
            chosen.manifest(reference).await
        }));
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
    fn new(reference: &Reference, auth: RegistryAuth, protocol: ClientProtocol) -> Result<Self> {
        let mut config = ClientConfig {
            protocol,
            connect_timeout: Some(Duration::from_secs(15)),
            read_timeout: Some(Duration::from_secs(60)),
            user_agent: concat!("thawbox/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        if is_loopback(reference.registry()) {
            // Only naming a proxy, to be used for no host, keeps the client from the environment's.
            (config.http_proxy, config.no_proxy) =
                (Some("http://localhost".into()), Some("*,0.0.0.0/0,::/0".into()));
        }
        let client = Client::try_from(config).map_err(|cause| Error::Registry {
            registry: reference.registry().into(),
            reason: Failure::from(cause).reason(),
        })?;
        Ok(Self { client, reference: reference.clone(), auth })
    }

    async fn log_in(&self) -> Result<(), Failure> {
        self.client.auth(&self.reference, &self.auth, RegistryOperation::Pull).await?;
        Ok(())
    }

    async fn manifest(&self, reference: &Reference) -> Result<Vec<u8>, Failure> {
        Ok(self.client.pull_manifest_raw(reference, &self.auth, &MANIFESTS).await?.0.into())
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
