//! `--policy`, and where a sandbox with tools runs.
//!
//! Tools need the host's files and network, so their process can be in no jail. The VM is then kept
//! in a jailed worker, which has neither the secrets nor that reach.

use std::path::PathBuf;
use std::time::Duration;

use thawbox::{Error, Jail, PoolOptions, Result, Tools};

use crate::console::say;

/// How long calls that their sandbox has left may take to end and be recorded.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct PolicyOption {
    /// The tools and hosts that a sandbox may use [default: none]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

impl PolicyOption {
    pub fn load(&self) -> Result<Option<Tools>> {
        Ok(self.policy.as_ref().map(thawbox_tools::load).transpose()?)
    }
}

/// A path that leads to this very release, even after an upgrade has replaced its file.
pub fn this_program() -> Result<PathBuf> {
    let (path, action) = (PathBuf::from("/proc/self/exe"), "find this program, for its workers");
    let found = if path.exists() { Ok(path) } else { std::env::current_exe() };
    found.map_err(|cause| Error::System { action, cause })
}

/// A pool that keeps its VMs in workers, and grants `tools`.
pub fn in_workers(options: PoolOptions, tools: Option<&Tools>) -> Result<PoolOptions> {
    Ok(tools.cloned().into_iter().fold(options.worker(this_program()?), PoolOptions::tools))
}

/// Only `auto` can be restored in a worker.
pub fn warn_of_no_jail() {
    if !Jail::is_turned_off() {
        say("this way of restoring runs the VM outside the jail here; use --restore auto");
    }
}

pub fn settle(tools: Option<&Tools>) {
    if tools.is_some_and(|tools| !tools.settle(PATIENCE)) {
        say("a tool was still at work; its call has no end in the audit log");
    }
}
