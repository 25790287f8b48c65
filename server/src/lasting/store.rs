//! A node's own files, in `nodes/NAME` below the store: paused sandboxes and snapshots.
//!
//! Each is a template in a store of its kind, and a record in `records/NAME.json` there. The record
//! is written last and removed first, so a template without one is a leftover, unless a server that
//! runs is using it.
//!
//! A pause waits for the disk only once, so its record and its template get there in any order. Until
//! both have, the record is `records/NAME.BUILD.pending`. After a crash, such a record counts if it
//! is whole, and the template is whole and of that build.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::marker::PhantomData;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use thawbox::{Error, Result, Store};

const VERSION: u32 = 1;
const PENDING: &str = "pending";

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

pub struct RecordStore<T> {
    pub store: Store,
    records: PathBuf,
    _claim: File,
    _kind: PhantomData<fn(T)>,
}

/// A template that has no record, and is removed when this is dropped.
pub struct Unrecorded {
    store: Store,
    name: String,
}

impl Drop for Unrecorded {
    fn drop(&mut self) {
        // What stays is a leftover.
        let _ = self.store.remove(&self.name);
    }
}

/// Removes what killed servers left in `store`, and the files that no paused sandbox or snapshot
/// needs. It is safe beside running servers. Returns the bytes freed.
pub fn collect_garbage(store: &Store) -> Result<u64> {
    let mut freed = 0;
    for node in paths_in(&store.path().join("nodes"))? {
        for folder in paths_in(&node)?.into_iter().filter(|it| it.join("records").is_dir()) {
            let folder_lock = lock_folder(&folder)?;
            if let Some(_claim) = claim(&folder)? {
                freed += clear_leftovers(&folder)?;
            }
            drop(folder_lock);
            freed += Store::at(folder).collect_garbage()?;
        }
    }
    Ok(freed)
}

/// Held while a claim is tried, and through a short one, so that only a server keeps another out.
fn lock_folder(folder: &Path) -> Result<File> {
    File::open(folder)
        .and_then(|folder_lock| folder_lock.lock().map(|()| folder_lock))
        .map_err(Error::file("lock", folder))
}

/// `None` if a server is using the folder.
fn claim(folder: &Path) -> Result<Option<File>> {
    let records = folder.join("records");
    let claim = File::open(&records).map_err(Error::file("open", &records))?;
    match claim.try_lock() {
        Ok(()) => Ok(Some(claim)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(Error::file("lock", &records)(cause)),
    }
}

/// Removes templates that have no record, half-written records, and what builds have fetched.
/// Returns the bytes freed.
fn clear_leftovers(folder: &Path) -> Result<u64> {
    let (store, records, mut freed) = (Store::at(folder), folder.join("records"), 0);
    for path in paths_in(&records)? {
        if let Some(name) = whole_pause(&store, &path)? {
            // If only the server crashed, it may have yet to reach the disk.
            store.sync(name, &[&File::open(&path).map_err(Error::file("open", &path))?])?;
            let record = records.join(format!("{name}.json"));
            fs::rename(&path, &record).map_err(Error::file("write", &record))?;
        }
    }
    for name in store.list()?.iter().filter(|name| !records.join(format!("{name}.json")).exists()) {
        let files = paths_in(&folder.join("templates").join(name))?;
        let own = files.iter().flat_map(fs::metadata).filter(|status| status.nlink() == 1);
        freed += own.map(|status| status.blocks() * 512).sum::<u64>();
        store.remove(name)?;
    }
    for draft in paths_in(&records)?.iter().filter(|it| it.extension() != Some("json".as_ref())) {
        fs::remove_file(draft).map_err(Error::file("remove", draft))?;
    }
    // Those of builds are only caches.
    for upload in paths_in(&folder.join("uploads"))? {
        freed += upload.metadata().map_or(0, |status| status.blocks() * 512);
        fs::remove_file(&upload).map_err(Error::file("remove", &upload))?;
    }
    Ok(freed + thawbox_containers::clear_cache(&store)?)
}

/// The name of the sandbox, if `path` is a pending record that counts.
fn whole_pause<'a>(store: &Store, path: &'a Path) -> Result<Option<&'a str>> {
    let parts = path.file_name().and_then(|name| name.to_str()?.rsplit_once('.'));
    let Some((stem, PENDING)) = parts else { return Ok(None) };
    let Some((name, _)) = stem.rsplit_once('.') else { return Ok(None) };
    let is_whole = || {
        let json = fs::read(path).map_err(Error::file("read", path))?;
        Ok(serde_json::from_slice::<IgnoredAny>(&json).is_ok()
            && path.ends_with(pending_name(store, name)?)
            && store.verify(name).and(Ok(true))?)
    };
    match is_whole() {
        Err(Error::DamagedTemplate { .. } | Error::UnknownTemplate(_) | Error::InvalidName(_)) => {
            Ok(None)
        }
        is_whole => Ok(is_whole?.then_some(name)),
    }
}

fn pending_name(store: &Store, name: &str) -> Result<String> {
    let build = store.info(name)?.created.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(format!("{name}.{}.{PENDING}", build.as_nanos()))
}

/// What is no folder has none.
fn paths_in(folder: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(Error::file("read", folder)),
    }
}

impl<T: Serialize + DeserializeOwned> RecordStore<T> {
    /// Claims `folder` for this process, and removes leftovers. It lies in the store `main`.
    pub fn open(folder: PathBuf, main: &Store) -> Result<Self> {
        let records = folder.join("records");
        // Records hold tokens and variables.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&records)
            .map_err(Error::file("make", &records))?;
        let _gate = lock_folder(&folder)?;
        let claim = claim(&folder)?.ok_or_else(|| {
            let what = "another server on this store has this node's name; choose one with --node";
            Error::InvalidInput(what.into())
        })?;
        clear_leftovers(&folder)?;
        Ok(Self {
            store: Store::at(folder).with_disks_of(main),
            records,
            _claim: claim,
            _kind: PhantomData,
        })
    }

    /// For templates that replace none worth keeping. Their records are [committed](Self::commit).
    pub fn sync_once(self) -> Self {
        Self { store: self.store.sync_once(), ..self }
    }

    /// Keeps a template that is to have no record, for as long as it is held.
    pub fn keep_unrecorded(&self, name: String) -> Arc<Unrecorded> {
        Arc::new(Unrecorded { store: self.store.clone(), name })
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).is_ok_and(|path| path.exists())
    }

    /// A record that cannot be read is logged, and left as it is.
    pub fn all(&self) -> Result<Vec<T>> {
        let read = |name: &String| {
            self.read(name).inspect_err(|error| tracing::warn!(%error, "skipped a record")).ok()
        };
        Ok(self.store.list()?.iter().filter(|name| self.has(name)).filter_map(read).collect())
    }

    pub fn read(&self, name: &str) -> Result<T> {
        let path = self.path(name)?;
        fs::read(&path).and_then(|json| decode(&json)).map_err(Error::file("read", &path))
    }

    pub fn write(&self, name: &str, record: &T) -> Result<()> {
        let path = self.path(name)?;
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.records)?;
            file.write_all(&serde_json::to_vec(&Stored { version: VERSION, record })?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(&self.records)?.sync_all()
        };
        write().map_err(Error::file("write", &path))
    }

    /// Writes the record of a template that has yet to be synced, and waits for both.
    pub fn commit(&self, name: &str, record: &T) -> Result<()> {
        let (path, pending) = (self.path(name)?, pending_name(&self.store, name)?);
        let write = || {
            // It is removed if it is dropped.
            let mut builder = tempfile::Builder::new();
            let mut file = builder.prefix(&pending).rand_bytes(0).tempfile_in(&self.records)?;
            file.write_all(&serde_json::to_vec(&Stored { version: VERSION, record })?)?;
            io::Result::Ok((file, File::open(&self.records)?))
        };
        let (file, folder) = write().map_err(Error::file("write", &path))?;
        self.store.sync(name, &[file.as_file(), &folder])?;
        file.persist(&path).map(drop).map_err(|it| Error::file("write", &path)(it.error))
    }

    /// Leaves the template, for the sandbox that now runs from it.
    pub fn remove_record(&self, name: &str) -> Result<()> {
        let path = self.path(name)?;
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Error::file("remove", &path)),
        }
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.remove_record(name)?;
        match self.store.remove(name) {
            Err(Error::UnknownTemplate(_)) => Ok(()),
            removed => removed,
        }
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        Store::check_name(name).map(|()| self.records.join(format!("{name}.json")))
    }
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    match serde_json::from_slice::<Head>(json)?.version {
        VERSION => Ok(serde_json::from_slice(json)?),
        other => Err(io::Error::other(format!("a newer Thawbox wrote it, in version {other}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lasting::{Record, Snapshot};

    #[test]
    fn records_of_version_1_open_whole() {
        fn check<T: Serialize + DeserializeOwned>(json: &str) {
            let stored = Stored { version: 1, record: decode::<T>(json.as_bytes()).unwrap() };
            let original: serde_json::Value = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_value(stored).unwrap(), original);
        }
        check::<Record>(include_str!("../../golden/paused-v1.json"));
        check::<Snapshot>(include_str!("../../golden/snapshot-v1.json"));
        let newer = decode::<Snapshot>(br#"{"version": 2}"#).err().unwrap();
        assert!(newer.to_string().contains("a newer Thawbox"));
    }
}
