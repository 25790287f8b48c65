//! The options of `thawbox run`, which `thawbox eval` has too.

use std::ffi::OsString;

use thawbox::PortMapping;
use thawbox::copy::CopyOut;
use thawbox_jobs::{Job, Request, Stream};

use super::research::ResearchOptions;
use crate::sandbox::SandboxOptions;
use crate::stdio::terminal;
use crate::values::{self, Ends, Limit};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub options: RunOptions,
    /// The program and its arguments [default: the template's, else bash]
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub sandbox: SandboxOptions,
    /// Run on this `thawbox serve`, with the key in $THAWBOX_API_KEY; paths to copy are this host's
    #[arg(long, value_name = "URL", conflicts_with_all = [
        "policy", "volumes", "image", "restore", "snapshot", "strace", "fault_trace", "working_set",
    ])]
    pub remote: Option<String>,
    /// Give the command a terminal, as for an interactive shell
    #[arg(short, long)]
    pub tty: bool,
    /// Accepted as for Docker; standard input is always passed through
    #[arg(short, long)]
    interactive: bool,
    /// Lead a TCP port of this host to one of the sandbox; on 127.0.0.1 by default, and 0 picks one
    #[arg(short, long, value_name = "[ADDR:]HOSTPORT:GUESTPORT")]
    pub publish: Vec<PortMapping>,
    /// Copy a file or folder out after the command, however it ended
    #[arg(long, value_name = "GUEST:HOST", value_parser = values::outward())]
    pub copy_out: Vec<Ends>,
    /// Let --copy-out overwrite files
    #[arg(long)]
    pub force: bool,
    /// Let --copy-out give files their extended attributes of the kind `user`
    #[arg(long, requires = "copy_out", conflicts_with = "remote")]
    pub copy_attributes: bool,
    /// The most content that each --copy-out writes [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub max_copy_size: Option<u64>,
    /// The most files that each --copy-out writes
    #[arg(long, value_name = "COUNT", default_value_t = CopyOut::DEFAULT_MAX_ENTRIES)]
    pub max_copy_files: u64,
    /// The limit on the time of each --copy-out; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::limit)]
    pub copy_timeout: Limit,
    /// If the command succeeds, store the sandbox, with its files and processes, as this template
    #[arg(long, value_name = "NAME")]
    pub snapshot: Option<String>,
    /// Print one result object instead of streaming
    #[arg(long)]
    pub json: bool,
    /// Print each system call to standard error
    #[arg(long)]
    pub strace: bool,
    /// Print the system calls by name, the page faults, the exits and where the time went
    #[arg(long)]
    pub stats: bool,
    #[command(flatten)]
    pub research: ResearchOptions,
}

impl RunOptions {
    pub fn request(&self, job: Job) -> Request {
        let terminal = self.tty.then(terminal::size);
        Request {
            stream: Some(Stream { capture: self.json, terminal, ..Stream::default() }),
            copy_timeout: Some(self.copy_timeout),
            ..self.sandbox.request(Job { stats: self.stats, ..job })
        }
    }
}
