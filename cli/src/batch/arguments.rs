//! The options of `thawbox batch`.

use std::path::PathBuf;

use thawbox_jobs::{Job, Request};

use crate::sandbox::SandboxOptions;
use crate::values::{self, Limit};

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// The most sandboxes at once [default: the number of cores]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub jobs: Option<u16>,
    /// Write results as they finish, not in the order of the input
    #[arg(long)]
    pub unordered: bool,
    /// Skip the ids that this file of results has, but for Thawbox's own failures
    #[arg(long, value_name = "RESULTS")]
    pub resume: Option<PathBuf>,
    #[command(flatten)]
    pub sandbox: SandboxOptions,
    /// Run on this `thawbox serve`, with the key in $THAWBOX_API_KEY; paths to copy are this host's
    #[arg(long, value_name = "URL", conflicts_with_all = ["policy", "volumes", "image", "restore"])]
    pub remote: Option<String>,
    /// The most that each line collects
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = values::size)]
    max_copy_size: u64,
    /// The limit on the time to collect each path; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::limit)]
    copy_timeout: Limit,
    /// Accepted as for `run`; results are always JSON
    #[arg(long)]
    json: bool,
    /// A file of JSON Lines, or - for standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,
}

const AFTER_HELP: &str = r#"Each line is one of these, with stdin, env, timeout, memory, disk, cpus, files and collect as it needs:
  {"id": 1, "code": "print(input())", "stdin": "hi", "timeout": "2s"}
  {"id": 2, "command": ["sort", "-o", "b", "a"], "files": {"a": "y\nx\n"}, "collect": ["b"]}"#;

impl Arguments {
    pub fn request(&self, job: Job) -> Request {
        let (max_copy_size, copy_timeout) = (Some(self.max_copy_size), Some(self.copy_timeout));
        Request { max_copy_size, copy_timeout, ..self.sandbox.request(job) }
    }
}
