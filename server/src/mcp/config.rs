//! How an MCP server is set up.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use thawbox::copy::{CopyIn, Exclude};
use thawbox::{Options, Pool};

/// Choices for [`McpConfig::serve`].
pub struct McpConfig {
    /// Where sandboxes come from. It needs room for more than [`MAX_NAMED`](Self::MAX_NAMED).
    pub pool: Pool,
    /// How each starts.
    pub options: Options,
    /// What each is given first.
    pub copy_in: CopyIn,
    /// Variables for every command.
    pub env: BTreeMap<String, String>,
    /// Where commands run, and where relative paths start, from the template's working directory.
    pub workdir: PathBuf,
    /// The longest that a call may take.
    pub timeout: Option<Duration>,
    /// The most CPU time that a call may use.
    pub cpu_time: Option<Duration>,
    /// The most bytes of text in an answer.
    pub max_output: usize,
    /// The one folder on the host that files can be exported to.
    pub export: Option<PathBuf>,
    /// What is left out of an export.
    pub exclude: Exclude,
    /// Whether the model may publish ports on the host's loopback.
    pub allows_ports: bool,
    /// What the policy grants, as `Tools::list` gives it.
    pub tools: Option<serde_json::Value>,
}

impl McpConfig {
    /// The most lasting sandboxes at once.
    pub const MAX_NAMED: usize = 16;
}
