//! Finds an image in an OCI layout or in what `docker save` wrote, be it a folder or an archive.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use thawbox::image::{Content, Node, Tree};
use thawbox::printable;

use crate::digest::{Check, Digest};
use crate::manifest::{self, Blob, Documents, Image, MAX_DOCUMENT};
use crate::oci::{Descriptor, Index};
use crate::reference::Reference;
use crate::stream::Span;
use crate::{Error, Result};

const NAME_KEYS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

/// The files of a layout.
#[derive(Clone, Copy)]
pub enum Files<'a> {
    Folder(&'a Path),
    Archive(&'a Tree),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

impl Files<'_> {
    /// The file that changes whenever an image here does. A root file system has none.
    pub fn index_file(self) -> Option<&'static str> {
        let is_saved = |bytes: Vec<u8>| {
            manifest::parse::<Vec<serde_json::Value>>(&bytes, "")
                .is_ok_and(|all| all.iter().any(|it| it.get("Layers").is_some()))
        };
        match self.content("oci-layout".as_ref()) {
            Ok(_) => Some("index.json"),
            Err(_) => {
                self.read("manifest.json".as_ref()).is_ok_and(is_saved).then_some("manifest.json")
            }
        }
    }

    /// The image, unless these are the files of a root file system.
    pub fn image(mut self, tag: Option<&str>) -> Result<Option<Image>> {
        match (self.index_file(), tag) {
            (Some("index.json"), _) => {
                let index: Index =
                    manifest::parse(&self.read("index.json".as_ref())?, "index.json")?;
                let entries = index.manifests.unwrap_or_default();
                if entries.is_empty() && self.content("manifest.json".as_ref()).is_ok() {
                    return self.saved(tag).map(Some);
                }
                let entries = select(entries, tag, names)?;
                let chosen = manifest::choose(&entries)?;
                let document = self.manifest(chosen)?;
                Check::bytes(&chosen.digest, &document, "the manifest")?;
                let (config, layers) = manifest::resolve(document, &mut self)?;
                let layers = layers.iter().map(|it| self.layer(it)).collect::<Result<_>>()?;
                Ok(Some(Image { config, layers }))
            }
            (Some(_), _) => self.saved(tag).map(Some),
            (None, _)
                if self.read("repositories".as_ref()).is_ok_and(|it| it.starts_with(b"{\"")) =>
            {
                Err(Error::Unsupported(
                    "the archive is from a Docker before 1.10; load and save it with a later one"
                        .into(),
                ))
            }
            (None, Some(tag)) => Err(Error::UnknownTag { tag: tag.into(), known: "none".into() }),
            (None, None) => Ok(None),
        }
    }

    fn saved(self, tag: Option<&str>) -> Result<Image> {
        let all = manifest::parse(&self.read("manifest.json".as_ref())?, "manifest.json")?;
        let names = |it: &Saved| match it.repo_tags.clone().filter(|tags| !tags.is_empty()) {
            Some(tags) => tags,
            None => digest_in(&it.config).iter().map(Digest::to_string).collect(),
        };
        let saved = select(all, tag, names)?.into_iter().next();
        let saved = saved.ok_or_else(|| Error::damaged("manifest.json", "it lists no image"))?;
        let config = self.read(&saved.config)?;
        if let Some(digest) = digest_in(&saved.config) {
            Check::bytes(&digest, &config, "the image's configuration")?;
        }
        let config = manifest::configuration(&config, saved.layers.len())?;
        let blob = |path: &PathBuf| {
            let digest = digest_in(path).filter(|_| path.starts_with("blobs"));
            Ok(Blob { span: self.span(path)?, digest })
        };
        Ok(Image { config, layers: saved.layers.iter().map(blob).collect::<Result<_>>()? })
    }

    fn layer(self, descriptor: &Descriptor) -> Result<Blob> {
        let (digest, size) = (&descriptor.digest, descriptor.size);
        let span = self.span(&blob_path(digest))?;
        if span.size() != size {
            let how = if span.size() < size { "it is truncated" } else { "it is too long" };
            let reason = format!("{how}, at {} bytes instead of {size}", span.size());
            return Err(Error::damaged(&format!("the layer {digest}"), reason));
        }
        Ok(Blob { span, digest: Some(digest.clone()) })
    }

    fn content(self, path: &Path) -> Result<Content> {
        let found = match self {
            // A name in a document never leads out of the folder.
            Self::Folder(root) => {
                let inside = Tree::new().resolve(path)?;
                Content::host(root.join(inside.strip_prefix("/").unwrap_or(&inside))).ok()
            }
            Self::Archive(tree) => tree.follow(path).and_then(Node::content).cloned(),
        };
        found.ok_or_else(|| Error::damaged("the image", format!("it lacks {}", path.display())))
    }

    fn read(self, path: &Path) -> Result<Vec<u8>> {
        Ok(self.content(path)?.read(MAX_DOCUMENT + 1)?)
    }

    fn span(self, path: &Path) -> Result<Span> {
        let content = self.content(path)?;
        let (file, start) = content.open()?.expect("these files are all on disk");
        Ok(Span { file, range: start..start + content.len() })
    }
}

impl Documents for Files<'_> {
    fn manifest(&mut self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        self.read(&blob_path(&descriptor.digest))
    }

    fn config(&mut self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        self.manifest(descriptor)
    }
}

fn blob_path(digest: &Digest) -> PathBuf {
    format!("blobs/{}/{}", digest.algorithm, digest.hex).into()
}

/// The digest for which a file is named, if it is.
fn digest_in(path: &Path) -> Option<Digest> {
    format!("sha256:{}", path.file_stem()?.to_str()?).parse().ok()
}

fn names(entry: &Descriptor) -> Vec<String> {
    let annotation = |key| entry.annotations.as_ref()?.get(key).cloned();
    NAME_KEYS.into_iter().filter_map(annotation).collect()
}

/// The entries that `tag` names, or else all of them, so long as they are for one image.
fn select<T>(
    mut entries: Vec<T>,
    tag: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
) -> Result<Vec<T>> {
    let list = |entries: &[T]| {
        let mut all = Vec::from_iter(entries.iter().flat_map(|it| names(it).into_iter().next()));
        all.sort();
        all.dedup();
        all
    };
    if let Some(tag) = tag {
        let known = Some(list(&entries).join(", ")).filter(|known| !known.is_empty());
        entries.retain(|entry| names(entry).iter().any(|name| is_named(name, tag)));
        if entries.is_empty() {
            let known = printable(known.unwrap_or("none".into()));
            return Err(Error::UnknownTag { tag: tag.into(), known });
        }
    }
    match list(&entries) {
        several if several.len() > 1 => Err(Error::Ambiguous(printable(several.join(", ")))),
        _ => Ok(entries),
    }
}

/// `docker.io/library/debian:12` goes by that, by `debian:12` and by `12`.
fn is_named(name: &str, wanted: &str) -> bool {
    let whole = |text: &str| text.parse::<Reference>().ok();
    name == wanted
        || name.rsplit_once(':').is_some_and(|(_, tag)| tag == wanted)
        || whole(name).is_some_and(|name| Some(name) == whole(wanted))
}
