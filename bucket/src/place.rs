//! Where a template is stored, and how that storage is reached.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use thawbox::printable;
use tokio::runtime::Runtime;
use url::Url;

use crate::chunk::Chunk;
use crate::index::{self, Index};
use crate::{Error, Result};

/// The folder, beside the indexes, whose chunks they share.
const CHUNKS: &str = "thawbox-chunks";

const RETRIES: usize = 6;
const RETRY_TIME: Duration = Duration::from_secs(60);

/// The place of one template. Its methods block, and must not be called on an async runtime's thread.
pub struct Place {
    pub(crate) objects: Objects,
    pub(crate) runtime: Runtime,
}

/// The part of a place that a runtime's tasks use.
#[derive(Clone)]
pub(crate) struct Objects {
    pub url: Arc<str>,
    pub index: Path,
    chunks: Path,
    store: Arc<dyn ObjectStore>,
}

impl Place {
    /// `s3://BUCKET/PATH/NAME` or `file:///FOLDER/NAME`. S3 is configured by the `AWS_` variables.
    /// The machine's metadata service is asked for credentials only if
    /// `AWS_EC2_METADATA_DISABLED=false`.
    ///
    /// It makes `ring` the process's provider for rustls, unless there is one already.
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text).map_err(|_| Error::Url("the place is not a URL".into()))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Error::Url("credentials belong in the AWS_ variables".into()));
        }
        let wrong = |what: &str| Error::Url(format!("{} {what}", printable(text)));
        let index = Path::from_url_path(url.path()).map_err(|_| wrong("has no valid path"))?;
        let mut parts = Vec::from_iter(index.parts());
        if parts.pop().is_none_or(|name| name.as_ref() == CHUNKS) || url.path().ends_with('/') {
            return Err(wrong("does not end in the template's name"));
        } else if url.query().is_some() || url.fragment().is_some() {
            return Err(wrong("has a `?` or a `#`"));
        }
        let chunks = Path::from_iter(parts.into_iter().chain([CHUNKS.into()]));
        let store: Arc<dyn ObjectStore> = match (url.scheme(), url.host_str()) {
            ("file", None) => Arc::new(LocalFileSystem::new().with_fsync(true)),
            ("s3", Some(bucket)) => {
                let built = s3_from_env()?.with_bucket_name(bucket).build();
                Arc::new(built.map_err(|cause| failure(text, &cause))?)
            }
            _ => return Err(wrong("is not in a bucket or below the root folder")),
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| failure(text, &cause))?;
        Ok(Self { objects: Objects { url: printable(text).into(), index, chunks, store }, runtime })
    }

    /// The last part of the URL.
    pub fn name(&self) -> &str {
        self.objects.index.filename().unwrap_or_default()
    }
}

fn s3_from_env() -> Result<AmazonS3Builder> {
    thawbox_tls::install_provider();
    let retry =
        RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIME, ..Default::default() };
    let builder = AmazonS3Builder::from_env().with_retry(retry);
    let has = |key| builder.get_config_value(&key).is_some_and(|value| value != "false");
    let has_credentials = has(Key::AccessKeyId)
        || has(Key::SkipSignature)
        || has(Key::WebIdentityTokenFile) && has(Key::RoleArn)
        || has(Key::ContainerCredentialsRelativeUri)
        || has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile)
        || env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|it| it.eq_ignore_ascii_case("false"));
    if !has_credentials {
        return Err(Error::NoCredentials);
    }
    let endpoint =
        builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint));
    let Some(url) = endpoint.and_then(|it| Url::parse(&it).ok()).filter(|it| it.scheme() == "http")
    else {
        return Ok(builder);
    };
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    match thawbox_tls::is_loopback(host) || has(Key::Client(ClientConfigKey::AllowHttp)) {
        true => Ok(builder.with_allow_http(true)),
        false => Err(Error::PlainHttp(host.into())),
    }
}

fn failure(url: &str, cause: &dyn std::error::Error) -> Error {
    let reason = thawbox_tls::root_cause(cause);
    Error::Storage {
        url: url.into(),
        reason: printable(String::from_iter(reason.chars().take(400))),
    }
}

impl Objects {
    pub fn path_of(&self, chunk: &Chunk) -> Path {
        self.chunks.clone().join(chunk.blake3.as_str())
    }

    /// To credentials without `s3:ListBucket`, a missing key is a forbidden one.
    pub async fn has(&self, path: &Path) -> Result<bool> {
        match self.store.head(path).await {
            Err(NotFound { .. } | PermissionDenied { .. }) => Ok(false),
            found => found.map(|_| true).map_err(|cause| self.explain(&cause)),
        }
    }

    /// An object, if there is one. Of one that is longer than `most`, only about so much.
    pub async fn get(&self, path: &Path, most: usize) -> Result<Option<Vec<u8>>> {
        let mut parts = match self.store.get(path).await {
            Err(NotFound { .. }) => return Ok(None),
            Err(PermissionDenied { .. } | Unauthenticated { .. }) => {
                let what = if *path == self.index { "the template" } else { "a chunk" };
                return Err(Error::Unreadable { url: self.url.to_string(), what });
            }
            found => found.map_err(|cause| self.explain(&cause))?.into_stream(),
        };
        let mut bytes = Vec::new();
        while bytes.len() <= most
            && let Some(part) = parts.next().await
        {
            bytes.extend_from_slice(&part.map_err(|cause| self.explain(&cause))?);
        }
        Ok(Some(bytes))
    }

    /// The object appears whole, or not at all.
    pub async fn put(&self, path: &Path, bytes: Vec<u8>) -> Result<()> {
        self.store.put(path, bytes.into()).await.map(drop).map_err(|cause| self.explain(&cause))
    }

    pub async fn index(&self) -> Result<Index> {
        let bytes = self.get(&self.index, index::MAX_SIZE).await?;
        Index::decode(&bytes.ok_or_else(|| Error::NotFound(self.url.to_string()))?, &self.url)
    }

    pub fn failure(&self, cause: &dyn std::error::Error) -> Error {
        failure(&self.url, cause)
    }

    fn explain(&self, cause: &object_store::Error) -> Error {
        match cause {
            PermissionDenied { .. } | Unauthenticated { .. } => {
                Error::Refused { url: self.url.to_string() }
            }
            _ => self.failure(cause),
        }
    }
}
