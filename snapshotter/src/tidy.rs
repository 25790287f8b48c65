//! Removes from a folder what no snapshot in it needs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::format::{Layer, Reader};
use crate::paths::{self, DRAFT_PREFIX, FLAT_EXTENSION, LAYER_EXTENSION};
use crate::{Error, Id, Result, flat};

/// What [`tidy`] removed.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Tidied {
    /// The files, in order of name.
    pub removed: Vec<PathBuf>,
    /// The room that came free. A file that has a name elsewhere too adds nothing.
    pub bytes: u64,
}

/// Removes from `folder` the drafts of writers that died, layers that none of its snapshots needs,
/// and flat copies whose snapshot is gone or has changed.
///
/// It is safe beside writers, readers and restores in any process, and waits for the writers: they
/// hold a shared `flock` on the folder. It leaves other files and subfolders alone. While the folder
/// has a snapshot that is damaged or from a newer release, every layer stays.
pub fn tidy(folder: impl AsRef<Path>) -> Result<Tidied> {
    let folder = folder.as_ref();
    let lock = File::open(folder).map_err(Error::file("open", folder))?;
    lock.lock().map_err(Error::file("lock", folder))?;

    let files = list(folder).map_err(Error::file("read", folder))?;
    let needed = needed_by(files.iter().filter(|path| Kind::of(path) == Kind::Other));
    let is_needed = |path: &Path| needed.as_ref().is_none_or(|needed| needed.contains(path));
    let mut tidied = Tidied::default();
    for path in files {
        let stays = match Kind::of(&path) {
            Kind::Draft => false,
            Kind::Layer | Kind::BaseFlat => is_needed(&path),
            Kind::Other => !is_stale_flat(&path),
        };
        if !stays {
            tidied.remove(path)?;
        }
    }
    Ok(tidied)
}

impl Tidied {
    fn remove(&mut self, path: PathBuf) -> Result<()> {
        match fs::symlink_metadata(&path).and_then(|it| fs::remove_file(&path).map(|()| it)) {
            Ok(status) => {
                self.bytes += if status.nlink() == 1 { status.blocks() * 512 } else { 0 };
                self.removed.push(path);
                Ok(())
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            Err(cause) => Err(Error::file("remove", &path)(cause)),
        }
    }
}

#[derive(PartialEq)]
enum Kind {
    Draft,
    Layer,
    BaseFlat,
    Other,
}

impl Kind {
    fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_id = |stem| blake3::Hash::from_hex(stem).is_ok();
        match name.split('.').collect::<Vec<_>>()[..] {
            _ if name.starts_with(DRAFT_PREFIX) => Self::Draft,
            [stem, LAYER_EXTENSION] if is_id(stem) => Self::Layer,
            [stem, LAYER_EXTENSION, FLAT_EXTENSION] if is_id(stem) => Self::BaseFlat,
            _ => Self::Other,
        }
    }
}

fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        files.extend(Some(entry?.path()).filter(|path| path.is_file()));
    }
    files.sort();
    Ok(files)
}

/// The layers and flat copies that the snapshots among `files` use, unless one cannot be read.
fn needed_by<'a>(files: impl Iterator<Item = &'a PathBuf>) -> Option<HashSet<PathBuf>> {
    let mut needed = HashSet::new();
    for path in files {
        let manifest = match Layer::open(path).and_then(|layer| layer.manifest().cloned()) {
            Ok(manifest) => manifest,
            Err(error) if is_absent(&error) => continue,
            // Every snapshot begins as an empty file does, but this one has nothing left to save.
            Err(_) if fs::metadata(path).is_ok_and(|status| status.len() == 0) => continue,
            Err(_) => return None,
        };
        needed.extend(manifest.links.iter().map(|link| paths::layer_path(path, Id(link.id))));
        needed.extend(manifest.base.iter().map(|base| flat::base_path(path, base.id)));
    }
    Some(needed)
}

fn is_stale_flat(path: &Path) -> bool {
    if path.extension().is_none_or(|extension| extension != FLAT_EXTENSION) {
        return false;
    }
    match Reader::open(&path.with_extension("")) {
        Ok(reader) => flat::existing(&reader).is_none(),
        Err(error) => is_absent(&error) && flat::is_flat_copy(path),
    }
}

/// Whether there is no snapshot at all, as against one that cannot be read.
fn is_absent(error: &Error) -> bool {
    match error {
        Error::File { cause, .. } => cause.kind() == ErrorKind::NotFound,
        other => matches!(other, Error::NotASnapshot { .. }),
    }
}
