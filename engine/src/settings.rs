//! A template's defaults.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Runtime};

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
    /// The [limit on files](Self::disk_limit), in bytes: none of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<u64>,
    /// How many threads can run at once: 1.
    #[serde(skip_serializing_if = "is_one")]
    pub cpus: u32,
    /// The user: root.
    pub uid: u32,
    /// The group: root.
    pub gid: u32,
    /// Whether a server runs its clients' commands as that user even if it is root, and not as
    /// `user`: no.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub commands_keep_user: bool,
    /// Where a server starts those commands, in place of their user's home: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commands_workdir: Option<String>,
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

    /// The limit on files unless another is asked for.
    pub const USUAL_DISK: u64 = 10 << 30;

    /// The limit on the files of a sandbox that has `memory` bytes of RAM. Unless the template has its
    /// own, that is the usual one, or as much as would fit in RAM.
    pub fn disk_limit(&self, memory: u64) -> u64 {
        self.disk.unwrap_or(Self::USUAL_DISK.max(memory))
    }

    /// The command line of its runtime. With `rehearses` that is on its way to a snapshot.
    pub(crate) fn runtime_argv(&self, rehearses: bool) -> Result<Vec<Vec<u8>>> {
        let what = "the template has no runtime for code; build it with --runtime";
        self.runtime.argv(&self.preload, rehearses).ok_or_else(|| Error::InvalidInput(what.into()))
    }
}

fn is_one(count: &u32) -> bool {
    *count == 1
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
            disk: None,
            cpus: 1,
            uid: 0,
            gid: 0,
            commands_keep_user: false,
            commands_workdir: None,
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

impl FromStr for Runtime {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known =
            [Self::Python, Self::Node, Self::None].into_iter().find(|it| it.to_string() == name);
        known.ok_or_else(|| {
            Error::InvalidInput(format!("unknown runtime {name:?}; use python, node or none"))
        })
    }
}
