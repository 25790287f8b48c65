//! A job's `files` and `collect`.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use thawbox::copy::{Exclude, is_repository};
use thawbox::{Entry, EntryKind, Error, Result, Session, Settings, Transfer};

use crate::text;

/// What each name counts for beyond its length, so that empty files are bounded too.
const NAME_COST: u64 = 128;

/// A script can be run.
pub fn put(sandbox: &mut Session, settings: &Settings, path: &Path, content: &[u8]) -> Result<()> {
    let entry = Entry {
        path: Vec::new(),
        kind: EntryKind::File { size: content.len() as u64 },
        mode: if content.starts_with(b"#!") { 0o755 } else { 0o644 },
        uid: settings.uid,
        gid: settings.gid,
        modified: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64,
    };
    sandbox.import(path, Transfer::default(), |archive| archive.append(&entry, content))
}

/// What holds for every job's `collect`.
pub struct Rules {
    pub max_bytes: u64,
    pub limit: Transfer,
    pub exclude: Exclude,
}

/// The files that go into a result.
pub struct Collected {
    /// One that is missing, or does not fit, has no content.
    files: BTreeMap<String, Option<Vec<u8>>>,
    room: u64,
    pub is_truncated: bool,
}

impl Serialize for Collected {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut files, mut files_base64) = (BTreeMap::new(), BTreeMap::new());
        for (name, content) in &self.files {
            let (file, exact) = content.as_deref().map(text).unzip();
            files.insert(name, file);
            files_base64.extend(exact.flatten().map(|exact| (name, exact)));
        }
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("files", &files)?;
        if !files_base64.is_empty() {
            fields.serialize_entry("files_base64", &files_base64)?;
        }
        fields.end()
    }
}

impl Collected {
    pub fn with_room(room: u64) -> Self {
        Self { files: BTreeMap::new(), room, is_truncated: false }
    }

    /// About how many bytes it holds.
    pub fn size(&self) -> usize {
        let size = |(name, content): (&String, &Option<Vec<u8>>)| {
            NAME_COST as usize + name.len() + content.as_ref().map_or(0, Vec::len)
        };
        self.files.iter().map(size).sum()
    }

    /// Takes the file at `path`, or the files below it, and calls it `name`.
    pub fn take(
        &mut self,
        sandbox: &mut Session,
        name: &str,
        path: &Path,
        rules: &Rules,
    ) -> Result<()> {
        let visit = |entry: &Entry, content: &mut dyn Read| match rules.exclude.covers(&entry.path)
        {
            true => Ok(()),
            false => self.add(name, entry, content),
        };
        match sandbox.export(path, rules.limit, visit) {
            Ok(()) => {}
            Err(Error::GuestFile { .. }) => self.miss(name),
            Err(Error::Archive(cause)) if cause.kind() == io::ErrorKind::FileTooLarge => {
                self.is_truncated = true;
            }
            Err(error) => {
                self.miss(name);
                self.is_truncated = true;
                let Error::TimedOut(limit) = error else { return Err(error) };
                return Err(Error::Copy(format!(
                    "collecting {name} took more than {limit:?}; raise the limit (--copy-timeout)"
                )));
            }
        }
        Ok(())
    }

    pub fn miss(&mut self, name: &str) {
        self.files.entry(name.into()).or_default();
    }

    fn add(&mut self, root: &str, entry: &Entry, content: &mut dyn Read) -> io::Result<()> {
        let name_of = |below: &[u8]| match below {
            [] => root.to_owned(),
            _ => format!("{}/{}", root.trim_end_matches('/'), String::from_utf8_lossy(below)),
        };
        let name = name_of(&entry.path);
        // Whoever reads the result may well write its files to disk.
        let mut names = entry.path.split(|&byte| byte == b'/');
        let is_left_out = names.any(is_repository);
        if names.next().is_some() {
            return Ok(());
        }
        if is_left_out || entry.kind != EntryKind::Folder {
            self.miss(&name);
        }
        self.spend(name.len() as u64 + NAME_COST)?;
        let file = match &entry.kind {
            _ if is_left_out => return Ok(()),
            EntryKind::File { size } => {
                self.spend(*size)?;
                let mut bytes = Vec::new();
                content.read_to_end(&mut bytes)?;
                Some(bytes)
            }
            EntryKind::HardLink { target } => {
                let file = self.files.get(&name_of(target)).cloned().flatten();
                self.spend(file.as_ref().map_or(0, Vec::len) as u64)?;
                file
            }
            _ => return Ok(()),
        };
        self.files.insert(name, file);
        Ok(())
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.room = self.room.checked_sub(bytes).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(())
    }
}
