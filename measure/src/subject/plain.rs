//! A subject that is one command.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use super::{Child, Held, Life, Setup, Subject, process};
use crate::error::Attempt;
use crate::job::Job;

pub struct Plain {
    program: PathBuf,
    /// A peer's own arguments, in which `{workdir}` and `{scratch}` stand for those folders.
    words: Vec<String>,
    /// The rest, which are passed as they are.
    work: Vec<String>,
    scratch: String,
    path: String,
    timeout: Duration,
    pub folder: TempDir,
    pub variables: Vec<(&'static str, PathBuf)>,
    pub snapshots: Vec<PathBuf>,
}

impl Plain {
    /// The program is the first of `words`, or if there are none, of `work`.
    pub fn new(setup: Setup, words: &[String], work: Vec<String>) -> Attempt<Self> {
        let (mut words, mut work) = (words.to_vec(), work);
        let program = if words.is_empty() { work.remove(0) } else { words.remove(0) };
        Ok(Self {
            program: process(program, &setup.job.path)?.get_program().into(),
            words,
            work,
            scratch: setup.scratch.to_string_lossy().into(),
            path: setup.job.path.clone(),
            timeout: setup.job.timeout,
            folder: setup.folder()?,
            variables: Vec::new(),
            snapshots: Vec::new(),
        })
    }

    /// Starts it in its own folder, with `more` arguments.
    pub fn spawn(&self, more: &[&str]) -> Attempt<Child> {
        self.spawn_in(self.folder.path(), &self.work, more)
    }

    fn spawn_in(&self, workdir: &Path, work: &[String], more: &[&str]) -> Attempt<Child> {
        let filled = |word: &String| {
            word.replace("{workdir}", &workdir.to_string_lossy())
                .replace("{scratch}", &self.scratch)
        };
        let mut command = process(&self.program, &self.path)?;
        command.args(self.words.iter().map(filled)).args(work).args(more);
        command.current_dir(workdir).env("HOME", workdir).envs(self.variables.iter().cloned());
        Child::spawn(&mut command, self.timeout)
    }
}

impl Subject for Plain {
    /// Each run starts in an empty folder, as a sandbox does.
    fn run(&self) -> Attempt<Life> {
        let workdir = TempDir::new_in(&self.folder)?;
        self.spawn_in(workdir.path(), &self.work, &[])?.finish()
    }

    fn run_instead(&self, job: &Job) -> Attempt<Life> {
        let (workdir, kept) = (TempDir::new_in(&self.folder)?, self.work.len().saturating_sub(1));
        self.spawn_in(workdir.path(), &self.work[..kept], &[job.source()])?.finish()
    }

    fn hold(&self) -> Attempt<(Life, Held)> {
        self.spawn(&[])?.hold()
    }

    fn snapshots(&self) -> Vec<PathBuf> {
        self.snapshots.clone()
    }
}
