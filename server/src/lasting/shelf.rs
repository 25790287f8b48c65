//! A node's own files, in `nodes/NAME` below the store: paused sandboxes and snapshots.
//!
//! Each is a template in a store of its kind, and a record in `records/NAME.json` there. The record
//! is written last and removed first, so a template without one is a leftover.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::marker::PhantomData;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use thawbox::{Error, Result, Store};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

pub struct Shelf<T> {
    pub store: Store,
    records: PathBuf,
    _claim: File,
    _kind: PhantomData<fn(T)>,
}

impl<T: Serialize + DeserializeOwned> Shelf<T> {
    /// Claims `folder` for this process, and removes leftovers.
    pub fn open(folder: PathBuf) -> Result<Self> {
        let records = folder.join("records");
        // Records hold tokens and variables.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&records)
            .map_err(failure("make", &records))?;
        let claim = File::open(&records).map_err(failure("open", &records))?;
        claim.try_lock().map_err(|error| match error {
            TryLockError::Error(cause) => failure("lock", &records)(cause),
            TryLockError::WouldBlock => Error::InvalidInput(
                "another server on this store has this node's name; choose one with --node".into(),
            ),
        })?;
        let shelf = Self { store: Store::at(folder), records, _claim: claim, _kind: PhantomData };
        for name in shelf.store.list()?.iter().filter(|name| !shelf.has(name)) {
            shelf.store.remove(name)?;
        }
        Ok(shelf)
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
        fs::read(&path).and_then(|json| decode(&json)).map_err(failure("read", &path))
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
        write().map_err(failure("write", &path))
    }

    /// Leaves the template, for the sandbox that now runs from it.
    pub fn remove_record(&self, name: &str) -> Result<()> {
        let path = self.path(name)?;
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(failure("remove", &path)),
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

fn failure(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    move |cause| Error::File { action, path, cause }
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
