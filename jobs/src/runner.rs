//! Carries out a request: copy in, run, collect.

use std::io::BufRead;
use std::mem::take;
use std::path::Path;

use thawbox::copy::{CopyIn, Exclude};
use thawbox::{Command, Error, Input, Report, Result, Session, Settings, Transfer};
use thawbox_units::Limit;

use crate::collect::Collected;
use crate::result::Limits;
use crate::{Bytes, FrontEnd, Name, Request, Run, upload};

/// A request that has been checked, and made ready for sandboxes of one template.
pub struct Runner {
    request: Request,
    command: Command,
    limits: Limits,
    exclude: Exclude,
    /// The user and group that copies belong to.
    owner: (u32, u32),
}

/// Files to copy in that are not in the request itself.
pub enum Inputs<'a> {
    None,
    Host(&'a CopyIn),
    /// What follows the request in an [`upload`].
    Upload(Box<dyn BufRead + 'a>),
}

impl Runner {
    pub fn new(request: Request, settings: &Settings, front_end: FrontEnd) -> Result<Self> {
        let limits = Limits {
            front_end,
            memory: request.memory(settings),
            timeout: request.timeout(),
            cpu_time: request.cpu_time.and_then(|Limit(limit)| limit),
            max_output: (request.max_output)
                .or(request.captures().then_some(Command::DEFAULT_MAX_CAPTURED)),
        };
        let mut command = command_for(&request, settings);
        command.timeout(limits.timeout).cpu_time(limits.cpu_time);
        let (exclude, owner) = (Exclude::new(&request.exclude)?, (settings.uid, settings.gid));
        Ok(Self { request, command, limits, exclude, owner })
    }

    /// Has the command run as this user and group, in place of the template's.
    pub fn run_as(&mut self, uid: u32, gid: u32) {
        self.command.user(uid, gid);
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Runs the job, and tells all that came of it, however far it got. The request's files are used
    /// up, so that they take no memory while the command runs.
    ///
    /// `execute` is given the command and the job's input. It must call [`Session::run_with`], with
    /// the streams of its front end.
    pub fn run(
        &mut self,
        session: &mut Session,
        inputs: Inputs,
        execute: impl FnOnce(&mut Session, &Command, Input) -> Result<Report>,
    ) -> Run {
        let has_no_command = self.request.stream.as_ref().is_some_and(|it| it.copies_only);
        let start_time = session.start_time();
        let mut run = Run { limits: self.limits, start_time, has_no_command, ..Run::default() };
        let done = self.copy_in(session, inputs).and_then(|()| {
            if has_no_command {
                return Ok(());
            }
            let stdin = Input::bytes(&self.request.job.stdin);
            let report = run.report.insert(execute(session, &self.command, stdin)?);
            self.collect(session, report, &mut run.collected)
        });
        run.errors.extend(done.err());
        run.restore = Some(session.restore());
        run
    }

    fn copy_in(&mut self, session: &mut Session, inputs: Inputs) -> Result<()> {
        for archive in take(&mut self.request.copy_in) {
            archive.put(session, self.owner)?;
        }
        match inputs {
            Inputs::None => {}
            Inputs::Host(copies) => copies.apply(session, Transfer::default())?,
            Inputs::Upload(body) => upload::put(body, session, self.owner)?,
        }
        for (Name(name), content) in take(&mut self.request.job.files) {
            put_file(session, &self.request.workdir().join(name), &content)?;
        }
        Ok(())
    }

    /// One path's failure does not keep the others from being saved. It returns the first.
    fn collect(
        &self,
        session: &mut Session,
        report: &mut Report,
        collected: &mut Option<Collected>,
    ) -> Result<()> {
        let Self { request, exclude, .. } = self;
        let room = request.max_copy_size.unwrap_or(Command::DEFAULT_MAX_CAPTURED);
        let (limit, mut result) = (Transfer::default().timeout(request.copy_timeout()), Ok(()));
        for Name(name) in &request.job.collect {
            let all = collected.get_or_insert_with(|| Collected::with_room(room));
            if report.crash.is_some() || matches!(result, Err(Error::Cancelled)) {
                all.miss(name.into());
            } else {
                let path = request.workdir().join(name);
                result = result.and(all.take(session, &path, name.as_ref(), exclude, limit));
            }
            report.truncated |= all.is_truncated;
        }
        result
    }
}

/// Writes one of a job's `files`. A script can be run.
pub fn put_file(session: &mut Session, path: &Path, content: &[u8]) -> Result<()> {
    session.install(path, if content.starts_with(b"#!") { 0o755 } else { 0o644 }, content)
}

fn command_for(request: &Request, settings: &Settings) -> Command {
    let (job, mut words) = (&request.job, request.job.words().map(Bytes::as_os_str));
    let mut command = match (&job.code, &job.script, &job.command) {
        (Some(code), None, _) => Command::code(&**code),
        (Some(code), Some(name), _) => Command::script(name.as_path(), &**code),
        (None, _, Some(_)) => Command::new(words.next().unwrap_or_default()),
        (None, _, None) => settings.command_for(&Vec::from_iter(words.by_ref().map(Into::into))),
    };
    command.args(words).stats(job.stats);
    if let Some(size) = request.terminal() {
        let kind = settings.env.get("TERM").map_or("xterm-256color", String::as_str);
        command.terminal(size).env("TERM", kind);
    }
    for (Name(name), value) in &job.env {
        command.env(name, value.as_os_str());
    }
    if let Some(folder) = &request.workdir {
        command.workdir(folder.as_path());
    }
    if let Some(bytes) = request.max_output {
        command.max_output(bytes);
    }
    command
}
