//! From the host into a sandbox or an image.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use thawbox_image::{Attributes, Content, Tree, is_plain_attribute, read_attributes};

use super::{Exclude, place_file};
use crate::error::remedy_for;
use crate::session::apply_entry;
use crate::{Entry, EntryKind, Error, Result, Session, Settings, Transfer};

const PAGE: u64 = 4096;

/// Host files and folders that are known to fit in a sandbox. They will belong to its user.
///
/// Links inside a folder stay links. Sockets and devices are left out, and so are extended attributes
/// that are not [plain](thawbox_image::is_plain_attribute).
#[derive(Clone, Debug)]
pub struct CopyIn {
    uid: u32,
    gid: u32,
    room: u64,
    used: u64,
    items: Vec<Source>,
}

/// One file or folder of a [`CopyIn`], for a caller who carries it to a sandbox by other means.
#[derive(Clone, Debug)]
pub struct Source {
    /// As the caller named it, and without links.
    named: PathBuf,
    real: PathBuf,
    /// The device and inode that `real` had, which are what a jail allows.
    identity: (u64, u64),
    guest: PathBuf,
    /// The root comes first.
    entries: Vec<Entry>,
    /// The extended attributes of the entries that have any, by path.
    attributes: HashMap<Vec<u8>, Attributes>,
}

impl CopyIn {
    /// An empty list, for sandboxes with these settings and a disk of `room` bytes.
    pub fn new(settings: &Settings, room: u64) -> Self {
        Self { uid: settings.uid, gid: settings.gid, room, used: 0, items: Vec::new() }
    }

    /// Lists the file or folder `host`, to be copied to `guest`. It fails as soon as the list has
    /// outgrown the sandbox's disk, and reads no file's content.
    pub fn add(
        &mut self,
        host: impl AsRef<Path>,
        guest: impl AsRef<Path>,
        exclude: &Exclude,
    ) -> Result<()> {
        let named = host.as_ref();
        // First, since a shell's pipe has no path to resolve.
        if fs::metadata(named).is_ok_and(|status| status.file_type().is_fifo()) {
            return Err(unreadable(named)(io::Error::other(
                "it is a pipe, and a pipe cannot be copied; save it to a file first",
            )));
        }
        let real = named.canonicalize().map_err(unreadable(named))?;
        let identity = identity_of(&real).map_err(unreadable(named))?;
        let mut item = Source {
            named: named.into(),
            real,
            identity,
            guest: guest.as_ref().into(),
            entries: Vec::new(),
            attributes: HashMap::new(),
        };
        let mut used = self.used;
        let mut first_names = HashMap::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(below) = pending.pop() {
            let path = below.as_os_str().as_bytes().to_vec();
            if exclude.covers(&path) {
                continue;
            }
            let source = item.source(&path);
            let status = fs::symlink_metadata(&source).map_err(unreadable(&source))?;
            let Some(mut kind) = kind_of(&source, &status).map_err(unreadable(&source))? else {
                continue;
            };
            if status.is_dir() {
                pending.extend(
                    names_in(&source)
                        .map_err(unreadable(&source))?
                        .iter()
                        .rev()
                        .map(|name| below.join(name)),
                );
            } else if status.is_file() && status.nlink() > 1 {
                let first =
                    first_names.entry((status.dev(), status.ino())).or_insert_with(|| path.clone());
                if *first != path {
                    kind = EntryKind::HardLink { target: first.clone() };
                }
            }
            let size = if let EntryKind::File { size } = kind { size } else { 0 };
            used = used.saturating_add(size.next_multiple_of(PAGE));
            if used > self.room {
                return Err(Error::Copy(format!(
                    "cannot copy {} in: it does not fit in the sandbox's {}M of disk; \
                     give it more (--disk), or leave files out (--exclude)",
                    named.display(),
                    self.room >> 20
                )));
            }
            let modified =
                status.mtime().saturating_mul(1_000_000_000).saturating_add(status.mtime_nsec());
            let mode = status.mode() as u16 & 0o777;
            let attributes =
                read_attributes(&source, is_plain_attribute).map_err(unreadable(&source))?;
            item.attributes.extend((!attributes.is_empty()).then(|| (path.clone(), attributes)));
            item.entries.push(Entry { path, kind, mode, uid: self.uid, gid: self.gid, modified });
        }
        if !matches!(item.root(), Some(EntryKind::Folder | EntryKind::File { .. })) {
            return Err(unreadable(named)(io::Error::other(
                "it is not a regular file or a folder",
            )));
        }
        self.used = used;
        self.items.push(item);
        Ok(())
    }

    /// Copies everything, in the order that it was added. `options` applies to each copy.
    pub fn apply(&self, session: &mut Session, options: Transfer) -> Result<()> {
        for item in &self.items {
            let mut guest = item.guest.clone();
            if item.root() != Some(&EntryKind::Folder) {
                guest = place_in(session, &item.named, &guest, options)?;
            }
            let has_attributes =
                !item.attributes.is_empty() && session.takes_attributes(options)?;
            session.import(guest, options, |archive| {
                item.read(|entry, file| {
                    let attributes = item.attributes.get(&entry.path).filter(|_| has_attributes);
                    attributes
                        .map_or(Ok(()), |attributes| archive.append_attributes(attributes))?;
                    archive.append(entry, file)
                })
            })?;
        }
        Ok(())
    }

    /// What has been added, in order.
    pub fn items(&self) -> &[Source] {
        &self.items
    }

    /// The files and folders that [`apply`](Self::apply) reads.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &Path> {
        self.items.iter().map(|item| &*item.real)
    }

    /// Puts everything in an image instead, with relative paths taken from `workdir`.
    pub(crate) fn add_to(&self, tree: &mut Tree, workdir: &Path) -> Result<()> {
        for item in &self.items {
            let mut root = workdir.join(&item.guest);
            let is_folder = tree.follow(&root).is_some_and(|node| node.is_folder());
            let mut entries = &item.entries[..];
            if item.root() != Some(&EntryKind::Folder) {
                root = place_file(&item.named, &root, is_folder);
            } else if is_folder {
                // It may be a link such as /bin, or have a mode that matters, such as /tmp's.
                entries = &entries[1..];
            }
            for entry in entries {
                let attributes = item.attributes.get(&entry.path).cloned().unwrap_or_default();
                apply_entry(tree, &root, entry, attributes, || {
                    Ok(Content::host(item.source(&entry.path))?)
                })?;
            }
        }
        Ok(())
    }
}

impl Source {
    /// Its path on the host.
    pub fn host(&self) -> &Path {
        &self.named
    }

    /// Where it is to go. For a file, see [`place_in`].
    pub fn guest(&self) -> &Path {
        &self.guest
    }

    /// What it held when it was added, the root first.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn root(&self) -> Option<&EntryKind> {
        self.entries.first().map(|entry| &entry.kind)
    }

    fn source(&self, below: &[u8]) -> PathBuf {
        if below.is_empty() { self.real.clone() } else { self.real.join(OsStr::from_bytes(below)) }
    }

    fn explain(&self, cause: io::Error) -> io::Error {
        let is_replaced = cause.kind() == io::ErrorKind::PermissionDenied
            && crate::jailed::is_entered()
            && identity_of(&self.real).is_ok_and(|now| now != self.identity);
        if !is_replaced {
            return cause;
        }
        io::Error::other(format!(
            "{} has been replaced since the start, and the jail allows only the original; \
             copy the folder that holds it instead",
            self.named.display()
        ))
    }

    /// Calls `visit` with each entry, the root first. A file may have grown or shrunk since it was
    /// listed.
    pub fn read(
        &self,
        mut visit: impl FnMut(&Entry, &mut dyn io::Read) -> io::Result<()>,
    ) -> io::Result<()> {
        for entry in &self.entries {
            if !matches!(entry.kind, EntryKind::File { .. }) {
                visit(entry, &mut io::empty())?;
                continue;
            }
            // Since it was listed, the file may have become a link or a pipe.
            let source = self.source(&entry.path);
            let file = File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(&source)
                .map_err(|cause| self.explain(cause));
            let appended = file.and_then(|mut file| visit(entry, &mut file));
            appended.map_err(|cause| io::Error::other(unreadable(&source)(cause)))?;
        }
        Ok(())
    }
}

fn identity_of(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|status| (status.dev(), status.ino()))
}

fn kind_of(path: &Path, status: &fs::Metadata) -> io::Result<Option<EntryKind>> {
    Ok(match status.file_type() {
        kind if kind.is_dir() => Some(EntryKind::Folder),
        kind if kind.is_file() => Some(EntryKind::File { size: status.len() }),
        kind if kind.is_fifo() => Some(EntryKind::Fifo),
        kind if kind.is_symlink() => {
            Some(EntryKind::Symlink { target: fs::read_link(path)?.into_os_string().into_vec() })
        }
        _ => None,
    })
}

fn names_in(folder: &Path) -> io::Result<Vec<std::ffi::OsString>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}

/// Where in the sandbox the file `source` goes when it is copied to `target`.
pub fn place_in(
    session: &mut Session,
    source: &Path,
    target: &Path,
    options: Transfer,
) -> Result<PathBuf> {
    let mut is_folder = false;
    let exported = session.export(target, options, |entry, _| {
        is_folder = entry.kind == EntryKind::Folder;
        Err(io::ErrorKind::Interrupted.into())
    });
    match exported {
        Ok(()) | Err(Error::Archive(_) | Error::GuestFile { .. }) => {
            Ok(place_file(source, target, is_folder))
        }
        Err(error) => Err(error),
    }
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| {
        Error::Copy(format!("cannot copy {} in: {cause}{}", path.display(), remedy_for(&cause)))
    }
}
