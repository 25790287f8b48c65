//! The tars that clients have uploaded for their builds, each under the name that its client gave.
//!
//! That name only spares an upload. A step's key is made of the files that the tar really holds.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use thawbox::Error;

use crate::failure::{Failure, Result};

const MAX_AGE: Duration = Duration::from_secs(86_400);
const MAX_COUNT: usize = 10_000;

pub struct Uploads {
    folder: PathBuf,
    max_bytes: u64,
}

impl Uploads {
    pub fn new(folder: PathBuf, max_bytes: u64) -> Self {
        Self { folder, max_bytes }
    }

    /// It counts as new again.
    pub fn open(&self, hash: &str) -> Result<Option<File>> {
        let file = File::open(self.path(hash)?).ok();
        Ok(file.filter(|file| file.set_modified(SystemTime::now()).is_ok()))
    }

    /// Stores `len` bytes, in place of the oldest uploads if they need the room.
    pub fn add(&self, hash: &str, mut content: impl Read, len: u64) -> Result<()> {
        let path = self.path(hash)?;
        self.trim(len);
        let mut write = || {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            io::copy(&mut content, &mut file)?;
            file.as_file().sync_all()?;
            file.persist(&path).map(drop).map_err(io::Error::from)
        };
        Ok(write().map_err(Error::file("write", &path))?)
    }

    /// Removes what is old, or does not fit beside `more` bytes. What stays is tried again next time.
    pub fn trim(&self, more: u64) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut all = Vec::from_iter(entries.filter_map(|entry| {
            let status = entry.metadata().ok()?;
            Some((
                status.modified().ok()?.elapsed().unwrap_or_default(),
                status.len(),
                entry.path(),
            ))
        }));
        all.sort();
        let mut bytes = more;
        for (count, (age, len, path)) in all.into_iter().enumerate() {
            bytes = bytes.saturating_add(len);
            if age > MAX_AGE || count >= MAX_COUNT || bytes > self.max_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn path(&self, hash: &str) -> Result<PathBuf> {
        match (1..=128).contains(&hash.len()) && hash.bytes().all(|it| it.is_ascii_hexdigit()) {
            true => Ok(self.folder.join(hash)),
            false => Err(Failure::invalid("a hash of files must be up to 128 hexadecimal digits")),
        }
    }
}
