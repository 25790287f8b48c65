//! The options of `thawbox run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use thawbox::copy::CopyOut;
use thawbox::{Command, RestoreMode, Settings, Template};

use super::terminal;
use crate::values::{self, Ends, Limit};

#[derive(clap::Args)]
pub struct Arguments {
    /// The template to start from
    #[arg(short = 'T', long, value_name = "NAME", default_value = Template::DEFAULT)]
    pub template: String,
    /// The limit on wall time; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::limit)]
    pub timeout: Limit,
    /// The limit on CPU time; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = values::limit)]
    pub cpu_time: Limit,
    /// The sandbox's RAM, files written included [default: the template's]
    #[arg(short, long, value_name = "SIZE", value_parser = values::size)]
    pub memory: Option<u64>,
    /// Drop output past this size [default: 64M with --json, else none]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub max_output: Option<u64>,
    /// Set a variable; nothing is inherited from the host
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable())]
    env: Vec<(OsString, OsString)>,
    /// The working directory, made if it is missing [default: the template's]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Give the command a terminal, as for an interactive shell
    #[arg(short, long)]
    pub tty: bool,
    /// Accepted as for Docker; standard input is always passed through
    #[arg(short, long)]
    interactive: bool,
    /// Copy a file or folder in before the command
    #[arg(long, value_name = "HOST:GUEST", value_parser = values::inward())]
    pub copy_in: Vec<Ends>,
    /// Copy a file or folder out after the command, however it ended
    #[arg(long, value_name = "GUEST:HOST", value_parser = values::outward())]
    pub copy_out: Vec<Ends>,
    /// Leave what matches out of the copies
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Let --copy-out overwrite files
    #[arg(long)]
    pub force: bool,
    /// The most content that each --copy-out writes [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub max_copy_size: Option<u64>,
    /// The most files that each --copy-out writes
    #[arg(long, value_name = "COUNT", default_value_t = CopyOut::DEFAULT_MAX_ENTRIES)]
    pub max_copy_files: u64,
    /// How memory is restored: auto, boot, eager, mmap, uffd or prefetch
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub restore: RestoreMode,
    /// Print one result object instead of streaming
    #[arg(long)]
    pub json: bool,
    /// Print each system call to standard error
    #[arg(long)]
    pub strace: bool,
    /// The program and its arguments [default: the template's, else bash]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn command(&self, settings: &Settings) -> Command {
        let fallback = Vec::from_iter(settings.command.iter().map(OsString::from));
        let mut command = match self.command.split_first().or(fallback.split_first()) {
            Some((program, arguments)) => Command::new(program).args(arguments).clone(),
            None => Command::new("bash"),
        };
        command.timeout(self.timeout.0).cpu_time(self.cpu_time.0);
        if self.tty {
            command.terminal(terminal::size());
            if !settings.env.contains_key("TERM") {
                command.env("TERM", "xterm-256color");
            }
        }
        for (name, value) in &self.env {
            command.env(name, value);
        }
        if let Some(folder) = &self.workdir {
            command.workdir(folder);
        }
        if let Some(bytes) = self.max_output {
            command.max_output(bytes);
        }
        command
    }

    /// A relative path in the guest starts where the command does.
    pub fn in_workdir(&self, path: &Path) -> PathBuf {
        self.workdir.as_ref().map_or_else(|| path.to_owned(), |folder| folder.join(path))
    }
}
