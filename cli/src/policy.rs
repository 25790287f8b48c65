//! `--policy`.

use std::path::PathBuf;
use std::time::Duration;

use thawbox::{Result, Tools};

use crate::console::{cannot, say};

/// How long calls that their sandbox has left may take to end and be recorded.
const GRACE: Duration = Duration::from_secs(2);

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

    /// What tells this policy from another, in the cache of steps.
    pub fn text(&self) -> Result<Vec<u8>> {
        let read = |path: &PathBuf| std::fs::read(path).map_err(cannot("read", path));
        self.policy.as_ref().map_or(Ok(Vec::new()), read)
    }
}

pub fn settle(tools: Option<&Tools>) {
    if tools.is_some_and(|tools| !tools.settle(GRACE)) {
        say("a tool was still at work; its call has no end in the audit log");
    }
}
