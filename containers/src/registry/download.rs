//! Downloads blobs: a few at once, going on from where a broken connection stopped.

use std::cell::RefCell;
use std::io::Write;

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::StatusCode;
use reqwest::header::RANGE;
use tempfile::NamedTempFile;
use thawbox::Progress;

use super::Session;
use super::failure::{Failure, retry, send};
use crate::cache::Cache;
use crate::digest::Check;
use crate::manifest::Blob;
use crate::oci::Descriptor;
use crate::stream::Span;
use crate::{Error, Result};

const AT_ONCE: usize = 3;

impl Session {
    /// Each of `layers`, from the cache or else by way of it.
    pub async fn layers(
        &self,
        layers: &[Descriptor],
        cache: &Cache,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Vec<Blob>> {
        let cached = Vec::from_iter(layers.iter().map(|it| (it, cache.get(&it.digest))));
        let total = cached.iter().filter(|(_, it)| it.is_none()).map(|(it, _)| it.size).sum();
        let meter = RefCell::new((0, progress));
        let advance = &|bytes: usize| {
            let (done, progress) = &mut *meter.borrow_mut();
            *done += bytes as u64;
            progress(Progress::Fetching { done: *done, total });
        };
        let blobs = stream::iter(cached).map(|(layer, cached)| async move {
            let span = match cached {
                Some(span) => span,
                None => self.download(layer, cache, advance).await?,
            };
            Ok(Blob { span, digest: Some(layer.digest.clone()) })
        });
        blobs.buffered(AT_ONCE).try_collect().await
    }

    async fn download(
        &self,
        layer: &Descriptor,
        cache: &Cache,
        advance: impl Fn(usize),
    ) -> Result<Span> {
        let failed = || Error::file("write in", cache.folder());
        let mut file = NamedTempFile::new_in(cache.folder()).map_err(failed())?;
        let (mut check, what) = (Check::new(&layer.digest)?, format!("the layer {}", layer.digest));
        let take = |chunk: &[u8]| {
            check.update(chunk);
            advance(chunk.len());
            file.write_all(chunk).map_err(failed())
        };
        self.blob(layer, &what, take).await?;
        check.finish(&what)?;
        let kept = file.persist(cache.path(&layer.digest)).map_err(|failure| failure.error);
        kept.and_then(Span::whole).map_err(failed())
    }

    /// Gives `take` each byte of a blob once, and as many as its descriptor says. The addresses that
    /// a descriptor may list are not used: an image cannot send us to another host.
    pub async fn blob(
        &self,
        descriptor: &Descriptor,
        what: &str,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (size, mut taken) = (descriptor.size, 0);
        let attempt = async || {
            let mut request = self.get(&format!("blobs/{}", descriptor.digest)).await?;
            if taken > 0 {
                request = request.header(RANGE, format!("bytes={taken}-"));
            }
            let mut response = send(request).await?;
            let mut position =
                if response.status() == StatusCode::PARTIAL_CONTENT { taken } else { 0 };
            if let Some(offered) = response.content_length().filter(|&len| position + len != size) {
                let how =
                    if position + offered < size { "it is truncated" } else { "it is too long" };
                return Err(Failure::Final(Error::damaged(what, format!("{how} in the registry"))));
            }
            while taken < size {
                let Some(chunk) = response.chunk().await? else {
                    return Err(Failure::Passing(format!("{what} is truncated")));
                };
                let within = |offset: u64| (offset - position).min(chunk.len() as u64) as usize;
                let new = &chunk[within(taken)..within(size)];
                take(new).map_err(Failure::Final)?;
                (taken, position) = (taken + new.len() as u64, position + chunk.len() as u64);
            }
            Ok(())
        };
        retry(attempt).await.map_err(|failure| match failure {
            Failure::Unknown => Error::damaged("the image", format!("the registry lacks {what}")),
            other => other.explain(&self.reference, &self.credentials),
        })
    }
}
