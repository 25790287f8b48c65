//! How a server is set up.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use thawbox::{Error, Options, Result, Store, Tools, Volume};

use crate::BuildConfig;

/// Choices for [`Server::bind`](crate::Server::bind).
pub struct Config {
    /// Where to listen. Anything but loopback needs a key.
    pub listen: SocketAddr,
    /// What clients must show. With none, the programs of this process's user are served.
    pub api_key: Option<String>,
    /// What the names of guests' ports end in, with any port, if they are to lead here from afar.
    pub domain: Option<String>,
    /// The name that every sandbox's id starts with.
    pub node: String,
    /// The templates. The server's own files go below it too.
    pub store: Store,
    /// The `thawbox` command, which holds the VMs in its jailed workers.
    pub worker: PathBuf,
    /// What every sandbox is granted.
    pub tools: Option<Tools>,
    /// The host's folders that clients can have mounted, each with the name that they ask for.
    pub volumes: Vec<(String, Volume)>,
    /// The most sandboxes that run at once, one-shot runs included.
    pub max_sandboxes: usize,
    /// The most paused sandboxes, and the most snapshots.
    pub max_stored: usize,
    /// The most memory that a client can ask for, in bytes. A template's own limit is always granted.
    pub max_memory: u64,
    /// The same for a sandbox's disk.
    pub max_disk: u64,
    /// The same for its CPUs. By default it is the number of the host's cores.
    pub max_cpus: Option<u32>,
    /// The most memory that the server and all its sandboxes may hold, in bytes. By default it is
    /// three quarters of the host's, or of its control group's limit.
    pub total_memory: Option<u64>,
    /// The most disk that they may take, running, paused or as snapshots, in bytes. By default it is
    /// three quarters of the store's file system.
    pub total_disk: Option<u64>,
    /// The most bytes in one upload.
    pub max_upload: u64,
    /// The longest that a client can have a sandbox run without asking again.
    pub max_timeout: Duration,
    /// The limits on the templates that clients build.
    pub builds: BuildConfig,
    /// How long requests get to finish once the server is told to stop.
    pub drain: Duration,
}

impl Config {
    /// Where a server listens, and where its clients look, unless they are told otherwise.
    pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7329";

    pub(crate) fn most_cpus(&self) -> u32 {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        self.max_cpus.unwrap_or_else(cores).clamp(1, Options::MAX_CPUS)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let is_name = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        let is_key = |key: &str| !key.is_empty() && key.bytes().all(|it| it.is_ascii_graphic());
        let complaint = if self.api_key.is_none() && !self.listen.ip().to_canonical().is_loopback()
        {
            format!(
                "anyone who can reach {} could run code there; set a key in THAWBOX_API_KEY (or \
                 --api-key), or listen on loopback",
                self.listen
            )
        } else if self.api_key.as_deref().is_some_and(|key| !is_key(key)) {
            "the API key must be printable ASCII without spaces, and not empty".into()
        } else if let Some(bad) = self.domain.as_ref().filter(|it| !crate::domain::is_valid(it)) {
            format!("{bad:?} is not a domain; write NAME or NAME:PORT, such as boxes.example.org")
        } else if !(1..=24).contains(&self.node.len()) || !self.node.bytes().all(is_name) {
            format!("{:?} cannot name a node; use up to 24 lowercase letters and digits", self.node)
        } else if !(1..=1 << 20).contains(&self.max_sandboxes) {
            "the limit on sandboxes must be from 1 to 1048576".into()
        } else if self.total_memory.is_some_and(|bytes| bytes < 128 << 20) {
            "no sandbox could run in so little memory; give --total-memory at least 128M".into()
        } else {
            return Ok(());
        };
        Err(Error::InvalidInput(complaint))
    }
}
