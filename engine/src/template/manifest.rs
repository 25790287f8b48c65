//! The small file that describes a template.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::layers::Layer;
use super::private;
use super::snapshots::Kind;
use crate::error::printable;
use crate::{Error, Result, Runtime};

pub const FILE_NAME: &str = "manifest.json";
const VERSION: u32 = 1;
pub const MAX_SIZE: u64 = 1 << 20;

/// What a template's sandboxes have unless they are told otherwise.
///
/// ```
/// let mut settings = thawbox::Settings::default();
/// settings.env.insert("TZ".into(), "UTC".into());
/// settings.memory = 256 << 20;
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Settings {
    /// The environment. It starts with `PATH`, `HOME` and `LANG`.
    pub env: BTreeMap<String, String>,
    /// The working directory: `/sandbox`.
    pub workdir: String,
    /// The limit on RAM, in bytes: 1 GiB.
    pub memory: u64,
    /// The limit that the author of an imported template had set, if it was lowered: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authors_memory: Option<u64>,
    /// The user: root.
    pub uid: u32,
    /// The group: root.
    pub gid: u32,
    /// The command for a front end to run when it is given none: empty.
    pub command: Vec<String>,
    /// What runs code, and is started for a snapshot: none.
    pub runtime: Runtime,
    /// The modules that the runtime loads before that snapshot: none.
    pub preload: Vec<String>,
    /// A shell command like those that users will run. It is tried on a copy of the idle snapshot,
    /// to find its working set: a tiny one.
    pub typical_command: Option<String>,
    /// The same for code and the runtime's snapshot.
    pub typical_code: Option<String>,
    /// Whether the snapshots are stored compressed: no.
    pub compress: bool,
    /// The host's folder whose `python3` may run pip for templates that start from this one, besides
    /// the system's: none. A build sets it from its own `python`, and an import clears it.
    pub host_python: Option<String>,
    /// Tells apart the versions of the container image that it was made from: none.
    pub source_version: Option<String>,
    /// A line about what the template holds: empty.
    pub description: String,
}

impl Settings {
    /// The limit on RAM unless another is asked for.
    pub const USUAL_MEMORY: u64 = 1 << 30;

    /// The command that `thawbox run` makes of these words: with none, the template's own.
    pub fn command_for(&self, words: &[std::ffi::OsString]) -> crate::Command {
        let fallback = Vec::from_iter(self.command.iter().map(Into::into));
        match words.split_first().or(fallback.split_first()) {
            Some((program, arguments)) => crate::Command::new(program).args(arguments).clone(),
            None => crate::Command::new("bash"),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        let path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        let env = [("PATH", path), ("HOME", "/root"), ("LANG", "C.UTF-8")];
        Self {
            env: env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            workdir: "/sandbox".into(),
            memory: Self::USUAL_MEMORY,
            authors_memory: None,
            uid: 0,
            gid: 0,
            command: Vec::new(),
            runtime: Runtime::None,
            preload: Vec::new(),
            typical_command: None,
            typical_code: None,
            compress: false,
            host_python: None,
            source_version: None,
            description: String::new(),
        }
    }
}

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
    pub image: Vec<Layer>,
    pub settings: Settings,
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
        Self { version: VERSION, build, is_live: false, image, settings }
    }

    /// The file of a live template's snapshot.
    pub fn live_snapshot(&self) -> String {
        Kind::Live.file_name(self.build)
    }

    pub fn into_info(self) -> Info {
        let created = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.build);
        let image_size = self.image.iter().map(|it| it.shape.size).fold(0, u64::saturating_add);
        Info { settings: self.settings, image_size, is_live: self.is_live, created }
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
