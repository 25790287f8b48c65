//! Images that are made here, byte by byte, and read through [`Source`].

mod credentials;
mod forms;
mod layers;
mod references;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tar::{EntryType, Header};
use tempfile::TempDir;
use thawbox::image::{Kind, Tree};
use thawbox::{Settings, Store};

use crate::digest::sha256;
use crate::{Limits, Result, Source};

/// A tar of `a/` (a folder), `a=text`, `a->target` and `a=>target` (a hard link).
fn tar(members: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for member in members.iter().map(AsRef::as_ref) {
        let split = |mark: &[u8]| {
            let at = member.windows(mark.len()).position(|it| it == mark)?;
            Some((&member[..at], &member[at + mark.len()..]))
        };
        let (kind, (name, rest)) = (split(b"->").map(|it| (EntryType::Symlink, it)))
            .or(split(b"=>").map(|it| (EntryType::Link, it)))
            .or(split(b"=").map(|it| (EntryType::Regular, it)))
            .unwrap_or((EntryType::Directory, (member, b"")));
        // As records, names may be of any length and lead anywhere.
        let (content, target) = if kind.is_file() { (rest, &b"-"[..]) } else { (&b""[..], rest) };
        builder.append_pax_extensions([("path", name), ("linkpath", target)]).unwrap();
        builder.append(&header(kind, content.len() as u64), content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_ustar();
    header.set_path("unnamed").unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_size(size);
    header.set_cksum();
    header
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// What a tree holds, written as for [`tar`].
fn listing(tree: &Tree) -> Vec<String> {
    let describe = |(path, node): (PathBuf, &thawbox::image::Node)| {
        let rest = match &node.kind {
            Kind::File(it) => format!("={}", it.read(99).unwrap().escape_ascii()),
            Kind::Symlink(target) => format!("->{}", target.display()),
            _ => "/".into(),
        };
        format!("{}{rest}", path.as_os_str().as_bytes()[1..].escape_ascii())
    };
    tree.walk("/").skip(1).map(describe).collect()
}

/// An OCI layout under construction, with a store beside it.
struct Layout(TempDir);

impl Layout {
    fn new() -> Self {
        let layout = Self(TempDir::new().unwrap());
        fs::create_dir_all(layout.path("oci/blobs/sha256")).unwrap();
        layout.write("oci/oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#);
        layout
    }

    /// One with a single image.
    fn of(layers: &[Vec<u8>], config: Value) -> Self {
        let layout = Self::new();
        layout.index(&[layout.image(layers, "amd64", config)]);
        layout
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn blob(&self, bytes: impl AsRef<[u8]>) -> Value {
        let (hash, size) = (sha256(&bytes), bytes.as_ref().len());
        self.write(&format!("oci/blobs/sha256/{hash}"), bytes);
        json!({"mediaType": "application/x-any", "digest": format!("sha256:{hash}"), "size": size})
    }

    fn image(&self, layers: &[Vec<u8>], architecture: &str, config: Value) -> Value {
        let config = self.blob(configuration(layers, architecture, config));
        let layers = Vec::from_iter(layers.iter().map(|layer| self.blob(gzip(layer))));
        self.blob(json!({"schemaVersion": 2, "config": config, "layers": layers}).to_string())
    }

    fn index(&self, entries: &[Value]) {
        self.write("oci/index.json", json!({"schemaVersion": 2, "manifests": entries}).to_string());
    }

    fn read(&self, name: &str) -> Result<(Tree, Settings)> {
        self.read_within(name, Limits::default())
    }

    fn read_within(&self, name: &str, limits: Limits) -> Result<(Tree, Settings)> {
        let source = Source::parse(self.path(name))?.limits(limits);
        source.read(&Store::at(self.path("store")), &mut |_| {})
    }

    #[track_caller]
    fn refuses(&self, name: &str, words: &str) {
        let message = self.read(name).map(drop).unwrap_err().to_string();
        assert!(message.contains(words), "{words:?} in {message}");
    }
}

fn configuration(layers: &[Vec<u8>], architecture: &str, config: Value) -> String {
    let ids = Vec::from_iter(layers.iter().map(|layer| format!("sha256:{}", sha256(layer))));
    let rootfs = json!({"type": "layers", "diff_ids": ids});
    json!({"os": "linux", "architecture": architecture, "rootfs": rootfs, "config": config})
        .to_string()
}

fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
