//! What the server knows of a sandbox or a snapshot. Both are stored, so a change to either needs a
//! new version in `store.rs`, unless it only adds a field that can be left out.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::guest::{GuestState, Variables};
use crate::journal::Journal;
use crate::network::Network;
use crate::volumes::Mount;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub token: String,
    pub template: String,
    pub metadata: BTreeMap<String, String>,
    pub env: Variables,
    pub memory: u64,
    /// A sandbox of the first release has none, and keeps its files in memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<u64>,
    /// Only if it has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
    /// They are granted again, by name, when it is resumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Mount>,
    /// The record's clones share this and the journal. Another sandbox needs its own.
    #[serde(default, skip_serializing_if = "Network::is_default")]
    pub network: Network,
    #[serde(default, skip_serializing_if = "Journal::is_empty")]
    pub journal: Journal,
    pub started_at: SystemTime,
    /// While it runs, when its time is up.
    pub end_at: SystemTime,
    /// The timeout that it was last given, which it gets again when a request resumes it.
    pub timeout: Duration,
    /// At the end of its time it is paused, not killed.
    pub auto_pause: bool,
    /// Such a pause keeps only its files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auto_pause_drops_memory: bool,
    pub auto_resume: bool,
    /// How long it is kept once it is paused.
    pub retention: Option<Duration>,
    /// While it is paused, when it is removed.
    pub expires_at: Option<SystemTime>,
    /// It was paused only because the server stopped or needed room, so any request resumes it.
    pub is_interrupted: bool,
    #[serde(rename = "occupants")]
    pub state: GuestState,
}

impl Record {
    pub fn cpu_count(&self) -> u32 {
        self.cpus.unwrap_or(1)
    }

    /// The bytes that its files may take.
    pub fn room(&self) -> u64 {
        self.disk.unwrap_or(self.memory)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: String,
    pub sandbox: String,
    pub env: Variables,
    #[serde(rename = "occupants")]
    pub state: GuestState,
}
