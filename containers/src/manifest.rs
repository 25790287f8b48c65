//! From an index to the one image that a sandbox can run, wherever the documents are kept.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use thawbox::printable;

use crate::digest::{Check, Digest};
use crate::oci::{Descriptor, ImageConfiguration, Manifest};
use crate::stream::Span;
use crate::{Error, Result};

/// The longest index, manifest or configuration.
pub const MAX_DOCUMENT: usize = 16 << 20;
const MAX_LAYERS: usize = 512;
const MAX_NESTING: usize = 4;

/// An image whose layers are at hand, though not yet checked.
pub struct Image {
    pub config: ImageConfiguration,
    pub layers: Vec<Blob>,
}

/// A layer as it is stored. The old form of `docker save` gives no digest for that.
pub struct Blob {
    pub span: Span,
    pub digest: Option<Digest>,
}

/// Where documents are found by their digests.
pub trait Documents {
    fn manifest(&mut self, descriptor: &Descriptor) -> Result<Vec<u8>>;
    fn config(&mut self, descriptor: &Descriptor) -> Result<Vec<u8>>;
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    if bytes.len() > MAX_DOCUMENT {
        return Err(Error::damaged(what, format!("it is longer than {MAX_DOCUMENT} bytes")));
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|cause| Error::damaged(what, cause))
}

/// Follows `document`, an index or a manifest, to an image's configuration and layers.
pub fn resolve(
    mut document: Vec<u8>,
    documents: &mut impl Documents,
) -> Result<(ImageConfiguration, Vec<Descriptor>)> {
    #[derive(Deserialize)]
    struct Shape {
        manifests: Option<Vec<Descriptor>>,
        #[serde(rename = "fsLayers")]
        first_schema: Option<IgnoredAny>,
    }

    for _ in 0..MAX_NESTING {
        let shape: Shape = parse(&document, "the manifest")?;
        if shape.first_schema.is_some() {
            let what = "the image has Docker's first kind of manifest; push it again to convert it";
            return Err(Error::Unsupported(what.into()));
        }
        let Some(entries) = shape.manifests else {
            let Manifest { config, layers } = parse(&document, "the manifest")?;
            let bytes = documents.config(&config)?;
            Check::bytes(&config.digest, &bytes, "the image's configuration")?;
            return Ok((configuration(&bytes, layers.len())?, layers));
        };
        let chosen = choose(&entries)?;
        document = documents.manifest(chosen)?;
        Check::bytes(&chosen.digest, &document, "the manifest")?;
    }
    Err(Error::damaged("the index", "it is nested too deeply"))
}

/// The entry for linux/amd64 that asks the least of the CPU, or else one that does not say.
pub fn choose(entries: &[Descriptor]) -> Result<&Descriptor> {
    let rank = |entry: &Descriptor| match &entry.platform {
        Some(it) if is_ours(&it.os, &it.architecture) => Some((false, it.variant.clone())),
        Some(_) => None,
        None => Some((true, None)),
    };
    entries.iter().filter(|it| rank(it).is_some()).min_by_key(|it| rank(it)).ok_or_else(|| {
        let platforms = entries.iter().flat_map(|it| &it.platform);
        let names = platforms.map(|it| format!("{}/{}", it.os, it.architecture));
        // Signatures and attestations go by this name.
        let names = Vec::from_iter(names.filter(|name| name != "unknown/unknown"));
        match names.is_empty() {
            true => Error::damaged("the index", "it lists no image"),
            false => Error::Platform(printable(names.join(", "))),
        }
    })
}

/// Reads the configuration of an image with this many layers, before any of those is fetched.
pub fn configuration(bytes: &[u8], layers: usize) -> Result<ImageConfiguration> {
    let what = "the image's configuration";
    let config: ImageConfiguration = parse(bytes, what)?;
    let (os, architecture) = (&config.os, &config.architecture);
    if !is_ours(os, architecture) {
        return Err(Error::Platform(printable(format!("{os}/{architecture}"))));
    }
    if layers > MAX_LAYERS {
        return Err(Error::Unsupported(format!("the image has more than {MAX_LAYERS} layers")));
    }
    match config.rootfs.diff_ids.len() {
        listed if listed == layers => Ok(config),
        listed => Err(Error::damaged(what, format!("it lists {listed} layers of {layers}"))),
    }
}

fn is_ours(os: &str, architecture: &str) -> bool {
    (os, architecture) == ("linux", "amd64")
}
