//! A subject that is one command.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::{Child, Held, Life, Setup, Subject, process};
use crate::error::Attempt;

/// Stands for the subject's folder, in the words that a peer puts before the work.
const WORKDIR: &str = "{workdir}";

pub struct Plain {
    program: PathBuf,
    arguments: Vec<String>,
    path: String,
    timeout: Duration,
    /// Its working directory and its home, at first empty.
    pub folder: TempDir,
    pub variables: Vec<(&'static str, PathBuf)>,
    pub snapshots: Vec<PathBuf>,
}

impl Plain {
    pub fn new(setup: Setup, mut argv: Vec<String>) -> Attempt<Self> {
        Ok(Self {
            program: process(argv.remove(0), &setup.job.path)?.get_program().into(),
            arguments: argv,
            path: setup.job.path.clone(),
            timeout: setup.job.timeout,
            folder: setup.folder()?,
            variables: Vec::new(),
            snapshots: Vec::new(),
        })
    }

    /// `work` after a peer's own `words`.
    pub fn behind(setup: Setup, words: &[String], work: Vec<String>) -> Attempt<Self> {
        let mut plain = Self::new(setup, [words, &work].concat())?;
        for word in plain.arguments.iter_mut().take(words.len().saturating_sub(1)) {
            *word = word.replace(WORKDIR, &plain.folder.path().to_string_lossy());
        }
        Ok(plain)
    }

    /// Starts it with `more` arguments.
    pub fn spawn(&self, more: &[&str]) -> Attempt<Child> {
        Child::spawn(self.command()?.args(more), self.timeout)
    }

    fn command(&self) -> Attempt<Command> {
        let mut command = process(&self.program, &self.path)?;
        command.args(&self.arguments).current_dir(&self.folder).env("HOME", self.folder.path());
        command.envs(self.variables.iter().cloned());
        Ok(command)
    }
}

impl Subject for Plain {
    fn run(&self) -> Attempt<Life> {
        self.spawn(&[])?.finish()
    }

    fn hold(&self) -> Attempt<(Life, Held)> {
        self.spawn(&[])?.hold()
    }

    fn snapshots(&self) -> Vec<PathBuf> {
        self.snapshots.clone()
    }
}
