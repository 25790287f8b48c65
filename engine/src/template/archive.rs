//! A template as one tar file, for another store or another machine.
//!
//! Every entry is `NAME/FILE`. The manifest comes first, named by its hash. The image follows as one
//! whole EROFS file, and then, for a snapshot of a sandbox, that snapshot and its layers. Other
//! snapshots are left out, since the store that takes the template makes its own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use super::layers::{Layer, Part};
use super::manifest::{self, Manifest};
use super::snapshots::{Kind, blame};
use super::{Progress, Store, Template, upkeep};
use crate::vm::{Image, Shape};
use crate::{Error, Result};

/// More than any snapshot has layers.
const MAX_FILES: usize = 4096;

impl Store {
    /// Checks a template, and writes it as a tar archive. It needs no KVM.
    pub fn export(&self, name: &str, archive: impl Write) -> Result<()> {
        let (base, mut snapshots) = self.open_stored(name)?;
        snapshots.retain(|(kind, _)| *kind == Kind::Live);
        upkeep::verify(&base, &snapshots)?;

        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(joined(&base.image)).map_err(Error::system("read the image"))?;
        let shape = Shape::whole(base.image.len());
        let layer = Layer { hash: hasher.finalize().into(), is_whole: true, shape };
        let mut manifest = base.manifest.clone();
        manifest.image = vec![layer.clone()];
        let text = manifest.encode()?;

        let mut archive = tar::Builder::new(archive);
        let mut append = |file: &str, len: u64, content: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(len);
            header.set_mode(0o600);
            let appended = archive.append_data(&mut header, format!("{name}/{file}"), content);
            appended.map_err(Error::system("write the archive"))
        };
        append(&manifest_name(text.as_bytes()), text.len() as u64, &mut text.as_bytes())?;
        append(&layer.file_name(), layer.shape.size, &mut joined(&base.image))?;
        for mut file in snapshots.iter().flat_map(|(_, snapshot)| snapshot.files()) {
            let own_name = Kind::Live.path(&base, Path::new(""))?.display().to_string();
            append(&file.name().map_or(own_name, String::from), file.len(), &mut file)?;
        }
        archive
            .into_inner()
            .and_then(|mut it| it.flush())
            .map_err(Error::system("write the archive"))
    }

    /// Takes in what [`export`](Self::export) wrote, under `name` or else the name that it had. All of
    /// it is checked before any guest sees it. A template of that name is replaced only if asked.
    pub fn import(
        &self,
        archive: impl Read,
        name: Option<&str>,
        replaces: bool,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        let mut archive = tar::Archive::new(archive);
        let mut entries = archive.entries().map_err(unreadable)?;
        let not_ours = || Error::BadArchive("it was not made by `thawbox export`".into());
        let mut first = entries.next().and_then(Result::ok).ok_or_else(not_ours)?;
        let (old_name, file) =
            names_of(&first).filter(|(_, it)| it.ends_with(".json")).ok_or_else(not_ours)?;
        let mut text = Vec::new();
        copy_entry(&mut first, manifest::MAX_SIZE, &mut text)?;
        if file != manifest_name(&text) {
            return Err(Error::BadArchive("its manifest fails its checksum".into()));
        }
        let name = name.unwrap_or(&old_name);
        let blame_archive = |error| match blame(name, error) {
            Error::DamagedTemplate { reason, .. } => Error::BadArchive(reason),
            other => other,
        };
        let manifest = Manifest::decode(name, &text).map_err(blame_archive)?;
        let [layer] = &manifest.image[..] else { return Err(not_ours()) };

        self.check_new(name, manifest.settings.memory)?;
        let staging = self.stage(name, progress)?;
        if !replaces && self.folder(name)?.exists() {
            return Err(Error::TemplateExists(name.into()));
        }
        let (layers, folder) = (self.layers()?, &staging.folder);
        for (count, entry) in entries.enumerate() {
            let mut entry = entry.map_err(unreadable)?;
            let (_, file) = names_of(&entry).filter(|_| count < MAX_FILES).ok_or_else(not_ours)?;
            if count == 0 {
                let mut fill =
                    |mut file: &File| copy_entry(&mut entry, layer.shape.size, &mut file);
                if layers.add(folder, |file| fill(file).map(|()| true))?.hash != layer.hash {
                    return Err(Error::BadArchive("its image fails its checksum".into()));
                }
            // Any other name could be taken for a cache, which is trusted without being checked.
            } else if manifest.is_live && (file.ends_with(".snap") || file.ends_with(".layer")) {
                let path = folder.join(file);
                let mut file = File::create_new(&path).map_err(Error::file("create", &path))?;
                copy_entry(&mut entry, u64::MAX, &mut file)?;
                file.sync_all().map_err(Error::file("write", &path))?;
            } else {
                return Err(not_ours());
            }
        }

        let checked =
            super::Base::open(name, folder, manifest.clone(), self.kernel).and_then(|base| {
                base.tree()?;
                let snapshots = upkeep::stored_snapshots(&base, folder)?;
                for (_, snapshot) in snapshots {
                    snapshot.verify()?;
                    if !snapshot.summary()?.is_compressed {
                        // This leaves a cache beside it, as making the snapshot did.
                        snapshot.flat()?;
                    }
                }
                Ok(())
            });
        checked.and_then(|()| staging.publish(&manifest, progress)).map_err(blame_archive)
    }
}

fn manifest_name(text: &[u8]) -> String {
    format!("{}.json", blake3::hash(text).to_hex())
}

/// The bytes of an image, as its guest sees them.
fn joined(image: &Image) -> impl Read {
    let (mut whole, mut end): (Box<dyn Read>, u64) = (Box::new(io::empty()), 0);
    for (file, run, position) in image.runs() {
        let gap = io::repeat(0).take(position - end);
        whole = Box::new(whole.chain(gap).chain(Part { file, range: run.clone() }));
        end = position + (run.end - run.start);
    }
    whole.chain(io::repeat(0).take(image.len() - end))
}

/// The template's name and the file's, if the entry is a plain file with a plain name.
fn names_of(entry: &tar::Entry<impl Read>) -> Option<(String, String)> {
    let path = String::from_utf8(entry.path_bytes().into()).ok()?;
    let (template, file) = path.split_once('/')?;
    let is_plain = file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    (is_plain && entry.header().entry_type().is_file()).then(|| (template.into(), file.into()))
}

fn copy_entry(entry: &mut tar::Entry<impl Read>, most: u64, to: &mut impl Write) -> Result<()> {
    let (mut left, mut buffer) = (entry.size(), vec![0; 256 << 10]);
    if left > most {
        return Err(Error::BadArchive("a file in it is too large".into()));
    }
    while left > 0 {
        let part = &mut buffer[..left.min(256 << 10) as usize];
        entry.read_exact(part).map_err(unreadable)?;
        to.write_all(part).map_err(Error::system("store the template"))?;
        left -= part.len() as u64;
    }
    Ok(())
}

fn unreadable(cause: io::Error) -> Error {
    match (cause.kind(), cause.raw_os_error()) {
        (_, Some(_)) => Error::System { action: "read the archive", cause },
        (io::ErrorKind::UnexpectedEof, _) => Error::BadArchive("it is truncated".into()),
        _ => Error::BadArchive(format!("it is truncated or corrupt ({cause})")),
    }
}
