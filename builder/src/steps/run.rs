//! A step that runs a command, in a sandbox of its own.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::Serialize;
use thawbox::image::{Spool, Tree};
use thawbox::{
    Command, Entry, EntryKind, Error, Outcome, Output, Result, Session, Settings, Stdio, Step,
    Transfer,
};
use thawbox_containers::Account;

use super::mounts::remove_empty;
use super::{Builder, Event, Mount, Mounted, Variables, key};
use crate::files::{Selection, resolve};
use crate::refusal;

/// How much of its output, and of the command itself, a failure quotes.
const QUOTED: usize = 200;

/// A command of a build.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Run {
    /// The program and its arguments.
    pub words: Vec<String>,
    /// Its environment, which gains `PATH` and `HOME` if it lacks them.
    pub env: Variables,
    /// `USER[:GROUP]`, or nothing for root.
    pub user: String,
    /// An absolute path, or nothing for the user's home.
    pub workdir: String,
    /// What an error calls it.
    pub name: String,
    /// It goes without the build's tools and network.
    pub is_offline: bool,
    /// A program for it to run, with its path below `/dev`, where no image has it.
    pub script: Option<(String, String)>,
}

/// What a command is shown, and no image or cache ever holds. Only its value is no part of a key.
#[derive(Clone, Serialize)]
pub struct Secret {
    pub id: String,
    #[serde(skip)]
    pub value: Vec<u8>,
    pub target: Option<String>,
    pub variable: Option<String>,
    pub owner: (u32, u32),
    pub mode: u16,
}

impl Builder<'_> {
    /// Runs a command on `files`. Its background processes end with it.
    pub fn run(&mut self, files: &Step, run: &Run) -> Result<Step> {
        self.run_with(files, run, Vec::new(), &[])
    }

    pub(crate) fn run_with(
        &mut self,
        files: &Step,
        run: &Run,
        mut mounts: Vec<Mount<Selection>>,
        secrets: &[Secret],
    ) -> Result<Step> {
        let policy = self.options.sandbox.tools.as_ref().filter(|_| !run.is_offline);
        let policy = policy.map(|_| *blake3::hash(&self.options.policy).as_bytes());
        let key = |mounts: &[Mount<Selection>]| {
            let mounts = mounts.iter().map(|mount| mount.try_map(Selection::digest));
            let mounts = mounts.collect::<Result<Vec<_>>>();
            mounts.map(|mounts| key(("run", files.id(), run, policy, mounts, secrets)))
        };
        // One that lies in another comes after it.
        mounts.sort_by(|a, b| Path::new(&a.target).cmp(Path::new(&b.target)));
        if let Some(step) = self.find(&key(&mounts)?) {
            return Ok(step);
        }

        let (mut tree, mut placed) = (files.tree()?, Vec::new());
        let mut spool = Spool::new(self.scratch_file()?);
        for mount in &mut mounts {
            if let Mounted::Bind(selection) = &mut mount.content {
                selection.settle(&mut spool, self.options.limits.bytes)?;
            }
            placed.push(self.mount(&mut tree, mount)?);
        }
        let mounted = (!placed.is_empty()).then(|| self.keep(None, &tree, String::new()));
        let mounted = mounted.transpose()?;
        let mut tree = self.execute(mounted.as_ref().unwrap_or(files), &tree, run, secrets)?;
        placed.into_iter().rev().try_for_each(|it| self.unmount(&mut tree, it))?;
        self.keep(Some(&key(&mounts)?), &tree, String::new())
    }

    /// `tree` is that of `files`.
    fn execute(
        &mut self,
        files: &Step,
        tree: &Tree,
        run: &Run,
        secrets: &[Secret],
    ) -> Result<Tree> {
        let mut command = run.command(tree)?;
        command.timeout(self.options.timeout);
        let mut places = Vec::new();
        for secret in secrets {
            let text = String::from_utf8_lossy(&secret.value);
            secret.variable.iter().for_each(|name| _ = command.env(name, &*text));
            if let Some(target) = &secret.target {
                places.push((Path::new("/").join(resolve(tree, target.as_ref())?), secret));
            }
        }
        let mut sandbox = self.options.sandbox.clone();
        sandbox.tools.take_if(|_| run.is_offline);
        let room = (self.store.path(), self.options.limits.bytes);
        let mut changed = files.change(&sandbox, room, |session| {
            cancel_with(session, &self.options.is_cancelled);
            if let Some((path, text)) = &run.script {
                session.install(path, 0o755, text.as_bytes())?;
            }
            places.iter().try_for_each(|(path, secret)| secret.show(session, path))?;
            follow(session, &command, &run.name, self.observer)?;
            for (path, _) in &places {
                session.try_stat(path, false)?.map_or(Ok(()), |_| session.remove(path))?;
            }
            Ok(())
        })?;
        for (path, _) in &places {
            tree.get(path).map_or(Ok(()), |hidden| changed.insert(path, hidden.clone()))?;
            let made = path.ancestors().take_while(|it| tree.get(it).is_none());
            remove_empty(&mut changed, &Vec::from_iter(made.map(PathBuf::from)));
        }
        Ok(changed)
    }
}

impl Run {
    /// What runs it in a sandbox that has these files.
    pub fn command(&self, tree: &Tree) -> Result<Command> {
        let (program, arguments) =
            self.words.split_first().ok_or_else(|| refusal("the command is empty"))?;
        let Account { uid, gid, home } = Account::find(tree, &self.user)?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .user(uid, gid)
            .workdir(Path::new(&home).join(&self.workdir))
            .env("HOME", home);
        let path = Settings::default().env.into_iter().filter(|(name, _)| name == "PATH");
        path.chain(self.env.clone()).for_each(|(name, value)| _ = command.env(name, value));
        Ok(command)
    }
}

impl Secret {
    fn show(&self, session: &mut Session, path: &Path) -> Result<()> {
        let (kind, (uid, gid)) = (EntryKind::File { size: self.value.len() as u64 }, self.owner);
        let entry = Entry { path: Vec::new(), kind, mode: self.mode, uid, gid, modified: 0 };
        session.create_dir_all(path.parent().unwrap_or(path), (0, 0))?;
        session.import(path, Transfer::default(), |it| it.append(&entry, &self.value[..]))
    }
}

/// Has `flag` end whatever `session` is doing, soon after it is set.
pub fn cancel_with(session: &Session, flag: &Arc<AtomicBool>) {
    let flag = flag.clone();
    session.handle().watch(Duration::from_millis(250), move || flag.load(Ordering::Relaxed));
}

/// Runs `command`, and reports its output as it comes.
fn follow(
    session: &mut Session,
    command: &Command,
    name: &str,
    observer: &mut dyn FnMut(Event),
) -> Result<()> {
    struct Stream<'a, 'b> {
        observer: &'a RefCell<&'b mut dyn FnMut(Event)>,
        last: Vec<u8>,
    }

    impl Write for Stream<'_, '_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            (self.observer.borrow_mut())(Event::Output(bytes));
            self.last.extend(bytes);
            self.last.drain(..self.last.len().saturating_sub(QUOTED));
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let observer = &RefCell::new(observer);
    let [mut stdout, mut stderr] = [(); 2].map(|()| Stream { observer, last: Vec::new() });
    let stdio = Stdio::default().stdout(Output::Writer(&mut stdout));
    let mut report = match session.run_with(command, stdio.stderr(Output::Writer(&mut stderr))) {
        // Its remedies are those for a run.
        Err(Error::ProgramNotFound { program, reason }) => {
            return Err(refusal(format!("{program}: {reason}")));
        }
        report => report?,
    };
    if report.outcome == Outcome::Exited(0) {
        return Ok(());
    }
    report.stderr = stderr.last;
    let reason = report.explain_with("allow it more (--timeout)");
    Err(Error::Step {
        command: name.chars().take(QUOTED).collect(),
        outcome: report.outcome,
        reason,
    })
}
