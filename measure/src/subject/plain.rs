//! A subject that is one command.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::{Child, Held, Setup, Subject, Timing};
use crate::error::Attempt;
use crate::job::Job;
use crate::process;
use crate::stage::{Side, Stage};

pub struct Plain {
    program: PathBuf,
    /// A peer's own arguments, in which `{workdir}` and `{scratch}` stand for those folders, and
    /// `{root}` and `{cwd}` for a stage's.
    words: Vec<String>,
    /// The rest, which are passed as they are.
    work: Vec<String>,
    scratch: String,
    path: String,
    timeout: Duration,
    stage: Option<(Arc<Stage>, Side)>,
    pub folder: TempDir,
    pub variables: Vec<(OsString, OsString)>,
    pub snapshots: Vec<PathBuf>,
}

impl Plain {
    /// The program is the first of `words`, or if there are none, of `work`.
    pub fn new(setup: Setup, words: &[String], work: Vec<String>) -> Attempt<Self> {
        Self::on(None, setup, words, work)
    }

    /// A peer that does the job, with its files and variables. `staged` is its command for a stage.
    pub fn for_job(setup: Setup, words: &[String], staged: Option<&[String]>) -> Attempt<Self> {
        let mut plain =
            match staged.map(|words| Attempt::Ok((setup.stage()?, words))).transpose()? {
                Some((stage @ Some(_), words)) => Self::on(stage, setup, words, setup.job.argv())?,
                _ => Self::new(setup, words, setup.job.argv())?,
            };
        let variables = setup.job.inputs.env.iter().filter(|_| plain.stage.is_none());
        plain.variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(plain)
    }

    /// With no `words`, the work's program is the stage's.
    pub fn on(
        stage: Option<Arc<Stage>>,
        setup: Setup,
        words: &[String],
        work: Vec<String>,
    ) -> Attempt<Self> {
        let side = if words.is_empty() { Side::Inside } else { Side::Outside };
        let (mut words, mut work) = (words.to_vec(), work);
        let program = if words.is_empty() { work.remove(0) } else { words.remove(0) };
        Ok(Self {
            program: match stage.is_some() && side == Side::Inside {
                true => program.into(),
                false => process(program, &setup.job.path)?.get_program().into(),
            },
            stage: stage.map(|stage| (stage, side)),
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
        let mut folders = vec![("{workdir}", workdir), ("{scratch}", self.scratch.as_ref())];
        let mut command = match &self.stage {
            Some((stage, side)) => {
                folders.extend([("{root}", &*stage.layout.root), ("{cwd}", &stage.layout.workdir)]);
                let mut launcher = stage.command(*side)?;
                launcher.arg(&self.program);
                launcher
            }
            None => process(&self.program, &self.path)?,
        };
        let fill = |word: String, (mark, folder): &(&str, &Path)| {
            word.replace(mark, &folder.to_string_lossy())
        };
        command.args(self.words.iter().map(|word| folders.iter().fold(word.clone(), fill)));
        command.args(work).args(more);
        command.current_dir(workdir).env("HOME", workdir).envs(self.variables.iter().cloned());
        let start = if self.stage.is_some() { Child::launch } else { Child::spawn };
        start(&mut command, self.timeout)
    }
}

impl Subject for Plain {
    /// Each run starts in an empty folder, as a sandbox does.
    fn run(&self) -> Attempt<Timing> {
        let workdir = TempDir::new_in(&self.folder)?;
        self.spawn_in(workdir.path(), &self.work, &[])?.finish()
    }

    fn run_instead(&self, job: &Job) -> Attempt<Timing> {
        let (workdir, kept) = (TempDir::new_in(&self.folder)?, self.work.len().saturating_sub(1));
        self.spawn_in(workdir.path(), &self.work[..kept], &[job.source()])?.finish()
    }

    fn hold(&self) -> Attempt<(Timing, Held)> {
        self.spawn(&[])?.hold()
    }

    fn snapshots(&self) -> Vec<PathBuf> {
        self.snapshots.clone()
    }
}
