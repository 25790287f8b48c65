//! The small file that describes a template.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::layers::Layer;
use super::private;
use super::snapshots::Kind;
use crate::printable;
use crate::{Error, Result, Settings};

pub const FILE_NAME: &str = "manifest.json";
/// Only a template with a disk has the second, so that a release which knows of none refuses it.
const VERSION: u32 = 2;
pub const MAX_SIZE: u64 = 1 << 20;

/// What is known of a stored template without opening it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// Its defaults.
    pub settings: Settings,
    /// The size of its image, in bytes.
    pub image_size: u64,
    /// Whether it is a [snapshot](crate::Sandbox::snapshot) of a sandbox, with its processes.
    pub is_live: bool,
    /// When it was built.
    pub created: SystemTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    /// Differs for every build, and is part of the snapshots' names. So a reader that races with a
    /// replacement finds a file missing, and never mixes two builds.
    pub build: u64,
    /// Its one snapshot is of a sandbox, and cannot be remade.
    pub is_live: bool,
    /// That sandbox had files on its disk, which is a second snapshot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_disk: bool,
    pub image: Vec<Layer>,
    /// Each sandbox refers to them.
    pub settings: Arc<Settings>,
}

/// Tells a manifest's file from any that takes its place, without reading it.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: u64,
    modified: SystemTime,
}

impl Stamp {
    pub fn of(folder: &Path) -> Option<Self> {
        let metadata = folder.join(FILE_NAME).metadata().ok()?;
        Some(Self { inode: metadata.ino(), modified: metadata.modified().ok()? })
    }

    /// Has those who hold the template open find that it is no longer current.
    pub fn renew(folder: &Path) -> std::io::Result<()> {
        File::open(folder.join(FILE_NAME))?.set_modified(SystemTime::now())
    }
}

impl Manifest {
    pub fn new(image: Vec<Layer>, settings: Settings) -> Self {
        let build = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self {
            version: 1,
            build,
            is_live: false,
            has_disk: false,
            image,
            settings: settings.into(),
        }
    }

    /// That of a snapshot of a sandbox.
    pub fn live(image: Vec<Layer>, settings: Settings, has_disk: bool) -> Self {
        let version = if has_disk { VERSION } else { 1 };
        Self { version, is_live: true, has_disk, ..Self::new(image, settings) }
    }

    /// The snapshots that cannot be made again, and the names of their files.
    pub fn live_snapshots(&self) -> impl Iterator<Item = (Kind, String)> {
        let kinds = [(Kind::Live, self.is_live), (Kind::Disk, self.is_live && self.has_disk)];
        kinds.into_iter().filter(|&(_, has)| has).map(|(it, _)| (it, it.file_name(self.build)))
    }

    pub fn into_info(self) -> Info {
        let created = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.build);
        let image_size = self.image.iter().map(|it| it.shape.size).fold(0, u64::saturating_add);
        Info {
            settings: Arc::unwrap_or_clone(self.settings),
            image_size,
            is_live: self.is_live,
            created,
        }
    }

    pub fn read(name: &str, folder: &Path) -> Result<Self> {
        let damaged = |reason| Error::DamagedTemplate { name: name.into(), reason };
        let path = folder.join(FILE_NAME);
        let mut text = Vec::with_capacity(4096);
        File::open(&path).and_then(|file| file.take(MAX_SIZE).read_to_end(&mut text)).map_err(
            |cause| match cause.kind() {
                ErrorKind::NotFound if folder.exists() => damaged("it has no manifest".into()),
                ErrorKind::NotFound => Error::UnknownTemplate(name.into()),
                _ => Error::file("read", &path)(cause),
            },
        )?;
        Self::decode(name, &text)
    }

    pub fn decode(name: &str, text: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let malformed = |cause: serde_json::Error| Error::DamagedTemplate {
            name: name.into(),
            reason: printable(format!("its manifest is malformed ({cause})").as_bytes()),
        };
        if serde_json::from_slice::<Versioned>(text).map_err(malformed)?.version > VERSION {
            return Err(Error::NewerTemplate(name.into()));
        }
        serde_json::from_slice(text).map_err(malformed)
    }

    pub fn encode(&self) -> Result<String> {
        let text = serde_json::to_string_pretty(self).expect("a manifest is plain data") + "\n";
        let too_long = || Error::InvalidInput("a template's settings must fit in 1 MiB".into());
        Some(text).filter(|text| text.len() as u64 <= MAX_SIZE).ok_or_else(too_long)
    }

    /// It does not wait for the disk.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let (path, text) = (folder.join(FILE_NAME), self.encode()?);
        let mut file = private::new_file(&path)?;
        file.write_all(text.as_bytes()).map_err(Error::file("write", &path))
    }
}
