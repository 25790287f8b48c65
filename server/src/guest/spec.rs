//! What describes a process, in a listing and in a stored sandbox's record.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub const SIGKILL: u8 = 9;

pub type Variables = BTreeMap<String, String>;

/// What a client is told of a process, and what it takes to attach to it again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spec {
    pub words: Vec<String>,
    pub env: Variables,
    pub workdir: Option<String>,
    pub tag: Option<String>,
    pub has_stdin: bool,
    pub has_terminal: bool,
    /// It is the server's own, and no client's.
    pub is_hidden: bool,
    #[serde(skip)]
    pub timeout: Option<Duration>,
}

impl Spec {
    /// For a process that starts now.
    pub fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(self.timeout?)
    }
}
