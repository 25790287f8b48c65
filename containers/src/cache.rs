//! The layers that have been downloaded, kept in the store under their digests.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use thawbox::{Progress, Store};

use crate::digest::{Check, Digest};
use crate::stream::{CHUNK, Span};
use crate::{Error, Result};

const FOLDER: &str = "downloads";

/// While it is open, nothing in it is removed.
pub struct Cache {
    folder: PathBuf,
    _in_use: File,
}

impl Cache {
    pub fn open(store: &Store) -> Result<Self> {
        let folder = store.path().join(FOLDER);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let lock =
            made.and_then(|()| File::open(&folder)).and_then(|it| it.lock_shared().map(|()| it));
        Ok(Self { _in_use: lock.map_err(Error::file("create", &folder))?, folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(format!("{}-{}", digest.algorithm, digest.hex))
    }

    /// The layer, if it is here and sound.
    pub fn get(&self, digest: &Digest) -> Option<Span> {
        let span = File::open(self.path(digest)).and_then(Span::whole).ok()?;
        let mut check = Check::new(digest).ok()?;
        io::copy(&mut BufReader::with_capacity(CHUNK, span.clone()), &mut check).ok()?;
        check.finish("").ok().map(|()| span)
    }

    /// Waits until no other process is making the template `name` of an image.
    pub fn lock(&self, name: &str, progress: &mut dyn FnMut(Progress)) -> Result<File> {
        let path = self.folder.join(name).with_added_extension("lock");
        let file = File::create(&path).map_err(Error::file("create", &path))?;
        if file.try_lock().is_err() {
            progress(Progress::Waiting);
            file.lock().map_err(Error::file("lock", &path))?;
        }
        Ok(file)
    }
}

/// Removes the downloaded layers, unless an image is being read. No template needs them. Returns the
/// bytes freed.
pub fn clear_cache(store: &Store) -> Result<u64> {
    let folder = store.path().join(FOLDER);
    let clear = || {
        let lock = File::open(&folder)?;
        if lock.try_lock().is_err() {
            return Ok(0);
        }
        let remove = |entry: fs::DirEntry| {
            entry.metadata().and_then(|status| fs::remove_file(entry.path()).map(|()| status.len()))
        };
        fs::read_dir(&folder)?.map(|entry| remove(entry?)).sum::<io::Result<u64>>()
    };
    match clear() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(0),
        cleared => cleared.map_err(Error::file("clear", &folder)),
    }
}
