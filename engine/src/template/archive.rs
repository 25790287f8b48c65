//! A template as one tar file, for another store or another machine.
//!
//! Every entry is `NAME/FILE`. The manifest comes first, named by its hash. The image follows as one
//! whole EROFS file, and then, for a snapshot of a sandbox, that snapshot and any disk of its,
//! each as one file. Layers are
//! never written as they are, since they hold removed files and other templates' memory too. Other
//! snapshots are left out: the store that takes the template makes its own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use abi::layout::MAX_IMAGE;
use thawbox_snapshotter::{Draft, PAGE_SIZE};

use super::layers::Layer;
use super::manifest::{self, Manifest};
use super::part::Part;
use super::snapshots::Kind;
use super::{Base, Progress, Store, Template, upkeep};
use crate::printable;
use crate::{Error, Result, Settings};
use thawbox_vm::{Image, Shape};

impl Store {
    /// Checks a template, and writes it as a tar archive. It needs no KVM.
    pub fn export(&self, name: &str, archive: impl Write) -> Result<()> {
        let (base, mut snapshots) = self.open_stored(name)?;
        snapshots.retain(|(kind, _)| matches!(kind, Kind::Live | Kind::Disk));
        upkeep::verify(&base, &snapshots)?;

        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(joined(&base.image)).map_err(Error::system("read the image"))?;
        let shape = Shape::whole(base.image.size());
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
        for (kind, snapshot) in &snapshots {
            let whole = Draft::flattened(snapshot);
            let whole = match kind {
                Kind::Disk => whole.finish_unnamed_in(base.new_disk_file()?),
                _ => whole.finish_unnamed(),
            };
            let mut file = whole?.files().remove(0);
            append(&kind.file_name(manifest.build), file.len(), &mut file)?;
        }
        archive
            .into_inner()
            .and_then(|mut it| it.flush())
            .map_err(Error::system("write the archive"))
    }

    /// Takes in what [`export`](Self::export) wrote, under `name` or else the name that it had. All of
    /// it is checked before any guest sees it. A template of that name is replaced only if asked.
    ///
    /// The archive's author chooses neither a name that is used without being asked for, such as
    /// `default`, nor a memory limit above [this store's](Self::max_import_memory), nor a disk above
    /// [the usual](Settings::USUAL_DISK).
    pub fn import(
        &self,
        archive: impl Read,
        name: Option<&str>,
        replaces: bool,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        let mut archive = tar::Archive::new(archive);
        let mut entries = archive.entries().map_err(unreadable)?;
        let mut first = match entries.next() {
            Some(Ok(entry)) => entry,
            Some(Err(cause)) if cause.raw_os_error().is_some() => return Err(unreadable(cause)),
            _ => return Err(not_ours()),
        };
        let (old_name, file) =
            names_of(&first).filter(|(_, it)| it.ends_with(".json")).ok_or_else(not_ours)?;
        let mut text = Vec::new();
        copy_entry(&mut first, manifest::MAX_SIZE, &mut text, self.path())?;
        if file != manifest_name(&text) {
            return Err(Error::BadArchive("its manifest fails its checksum".into()));
        }
        let (is_named, name) = (name.is_some(), name.map_or_else(|| unreserved(&old_name), Ok)?);
        let blame_archive = |error: Error| match error.blaming(name) {
            Error::DamagedTemplate { reason, .. } => Error::BadArchive(reason),
            Error::Image(thawbox_image::Error::Damaged(what)) => {
                Error::BadArchive(format!("its image is damaged ({what})"))
            }
            other => other,
        };
        let mut manifest = Manifest::decode(name, &text).map_err(blame_archive)?;
        let settings = Arc::make_mut(&mut manifest.settings);
        // Only this store's user can choose a program to run on the host.
        settings.host_python = None;
        if !is_named {
            // Nor may it pass for the stored form of a container image.
            settings.source_version = None;
        }
        limit_memory(settings, self.import_memory);
        settings.disk.take_if(|&mut disk| disk > Settings::USUAL_DISK);
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        settings.cpus = settings.cpus.min(cores);
        let layer = match &manifest.image[..] {
            [layer] if layer.is_whole && is_one_run(&layer.shape) => layer,
            _ => return Err(not_ours()),
        };

        self.check_new(name, &manifest.settings)?;
        let staging = self.stage(name, progress)?;
        if !replaces && self.folder(name)?.exists() {
            return Err(Error::TemplateExists(name.into()));
        }
        let folder = &staging.folder;
        // No name comes from the archive, so nothing in it can pass for a cache or a donor.
        let mut next = |expected: &str| {
            let missing = || Error::BadArchive("it is truncated".into());
            let entry = entries.next().ok_or_else(missing)?.map_err(unreadable)?;
            names_of(&entry)
                .filter(|(_, file)| file == expected)
                .map(|_| entry)
                .ok_or_else(not_ours)
        };
        let mut image = next(&layer.file_name())?;
        let fill =
            |file: &File| copy_entry(&mut image, layer.shape.size, file, folder).map(|()| true);
        if self.layers()?.add(folder, fill)?.hash != layer.hash {
            return Err(Error::BadArchive("its image fails its checksum".into()));
        }
        for (_, file) in manifest.live_snapshots() {
            let (mut snapshot, path) = (next(&file)?, folder.join(file));
            let file = super::private::new_file(&path)?;
            copy_entry(&mut snapshot, u64::MAX, &file, folder)?;
            file.sync_all().map_err(Error::file("write", &path))?;
        }
        if entries.next().transpose().map_err(unreadable)?.is_some() {
            return Err(not_ours());
        }

        (Base::open(self, name, folder, manifest.clone()))
            .and_then(|base| check_content(&base, folder))
            .and_then(|()| staging.publish(&manifest, progress))
            .map_err(blame_archive)
    }
}

/// The name in an archive, unless runs that name no template, or servers' clients, would get it.
fn unreserved(name: &str) -> Result<&str> {
    if name == Template::DEFAULT || Template::ALIASES.contains(&name) {
        return Err(Error::BadArchive(format!(
            "it calls itself {name:?}, a template that is used without being asked for; give it \
             a name, as in `thawbox import FILE NAME`"
        )));
    }
    Ok(name)
}

fn limit_memory(settings: &mut Settings, most: u64) {
    let wanted = settings.authors_memory.unwrap_or_default().max(settings.memory);
    settings.memory = wanted.min(most);
    settings.authors_memory = (wanted > most).then_some(wanted);
}

/// Checks what an archive has put in `folder`.
fn check_content(base: &Base, folder: &Path) -> Result<()> {
    base.tree()?;
    for (kind, snapshot) in upkeep::stored_snapshots(base, folder)? {
        if kind == Kind::Disk {
            snapshot.verify()?;
            continue;
        }
        let Settings { memory, authors_memory, .. } = *base.settings();
        let len = snapshot.len() as u64;
        if len > authors_memory.unwrap_or(memory) {
            return Err(base.damaged("its snapshot is larger than its memory"));
        } else if len > memory {
            return Err(Error::BadArchive(format!(
                "its sandboxes start with {}M of memory in use; allow that with --max-memory",
                len >> 20
            )));
        }
        snapshot.verify()?;
        // Equal pages are stored once, so a small file can describe a cache that fills the disk.
        let summary = snapshot.summary()?;
        let is_in_proportion = (summary.stored_pages * PAGE_SIZE) as u64 <= 2 * summary.own_bytes;
        if is_in_proportion && !summary.is_compressed {
            // This leaves the cache beside it.
            snapshot.flat()?;
        }
    }
    Ok(())
}

fn is_one_run(shape: &Shape) -> bool {
    shape.size <= MAX_IMAGE && *shape == Shape::whole(shape.size)
}

fn manifest_name(text: &[u8]) -> String {
    format!("{}.json", blake3::hash(text).to_hex())
}

/// The bytes of an image, as its guest sees them.
fn joined(image: &Image) -> impl Read {
    let (mut whole, mut end): (Box<dyn Read>, u64) = (Box::new(io::empty()), 0);
    for (file, run, position) in image.runs() {
        let gap = io::repeat(0).take(position - end);
        whole = Box::new(whole.chain(gap).chain(Part::new(file, run.clone())));
        end = position + (run.end - run.start);
    }
    whole.chain(io::repeat(0).take(image.size() - end))
}

/// The template's name and the file's, if the entry is a plain file.
fn names_of(entry: &tar::Entry<impl Read>) -> Option<(String, String)> {
    let path = String::from_utf8(entry.path_bytes().into()).ok()?;
    let (template, file) = path.split_once('/')?;
    entry.header().entry_type().is_file().then(|| (template.into(), file.into()))
}

/// `to` is in the store's `folder`.
fn copy_entry(
    entry: &mut tar::Entry<impl Read>,
    most: u64,
    mut to: impl Write,
    folder: &Path,
) -> Result<()> {
    let (mut left, mut buffer) = (entry.size(), vec![0; 256 << 10]);
    if left > most {
        return Err(Error::BadArchive("a file in it is too large".into()));
    }
    while left > 0 {
        let part = &mut buffer[..left.min(256 << 10) as usize];
        entry.read_exact(part).map_err(unreadable)?;
        to.write_all(part).map_err(Error::file("write in", folder))?;
        left -= part.len() as u64;
    }
    Ok(())
}

fn not_ours() -> Error {
    Error::BadArchive("it was not made by `thawbox export`".into())
}

fn unreadable(cause: io::Error) -> Error {
    match (cause.kind(), cause.raw_os_error()) {
        (_, Some(_)) => Error::System { action: "read the archive", cause },
        (io::ErrorKind::UnexpectedEof, _) => Error::BadArchive("it is truncated".into()),
        _ => {
            Error::BadArchive(printable(format!("it is truncated or corrupt ({cause})").as_bytes()))
        }
    }
}
