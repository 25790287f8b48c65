//! Carries out one request in a sandbox, on a thread that may block.

use std::io::{self, BufReader, Read, Write};
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use thawbox::copy::Exclude;
use thawbox::{
    Command, Entry, Error, Input, InputWriter, Output, Result, Session, Settings, Stdio, Transfer,
};
use thawbox_jobs::{Bytes, Collected, Event, Item, Limits, Object, Request, Rules, Run, upload};
use thawbox_units::Limit;

use super::outbox::Outbox;
use crate::guest::{Guest, Spec};
use crate::spool::Spool;

/// The most that a result holds of output, and of collected files.
const MAX_KEPT: u64 = Command::DEFAULT_MAX_CAPTURED;

/// The most of a file's content in one event.
const PIECE: u64 = 64 * 1024;

/// The copies that follow the job in its request, if any do.
pub type Upload = Option<BufReader<Spool>>;

pub struct Work {
    request: Request,
    upload: Upload,
    copy_timeout: Option<Duration>,
    settings: Settings,
    command: Command,
    limits: Limits,
    rules: Rules,
    workdir: PathBuf,
    /// The lasting sandbox, if it is not to have a fresh one.
    pub guest: Option<Arc<Guest>>,
    pub run: Run,
    collected: Option<Collected>,
}

#[derive(Serialize)]
pub struct Answer<'a> {
    #[serde(flatten)]
    pub object: Object<'a>,
    #[serde(flatten)]
    collected: &'a Option<Collected>,
}

impl Work {
    /// No limit on time is longer than `longest`, and that is also what no limit means.
    pub fn new(
        request: Request,
        upload: Upload,
        settings: &Settings,
        longest: Duration,
    ) -> Result<Self> {
        let time = |asked: Option<Limit>| {
            let asked = asked.map_or(Some(Command::DEFAULT_TIMEOUT), |Limit(limit)| limit);
            Some(asked.map_or(longest, |asked| asked.min(longest)))
        };
        let captures = request.stream.as_ref().is_none_or(|stream| stream.capture);
        let limits = Limits {
            timeout: time(request.job.timeout),
            cpu_time: request.cpu_time.and_then(|Limit(limit)| limit),
            max_output: request.max_output.into_iter().chain(captures.then_some(MAX_KEPT)).min(),
        };
        let workdir = PathBuf::from(request.workdir.clone().unwrap_or_default().into_os_string());
        let mut command = request.job.to_command(settings, |command| {
            if let Some(size) = request.stream.as_ref().and_then(|stream| stream.terminal) {
                let kind = settings.env.get("TERM").map_or("xterm-256color", String::as_str);
                command.terminal(size).env("TERM", kind);
            }
        });
        command.timeout(limits.timeout).cpu_time(limits.cpu_time).workdir(&workdir);
        limits.max_output.into_iter().for_each(|bytes| _ = command.max_output(bytes));
        let copy_timeout = time(request.copy_timeout);
        let rules = Rules {
            max_bytes: request.max_copy_size.unwrap_or(MAX_KEPT).min(MAX_KEPT),
            limit: Transfer::default().timeout(copy_timeout),
            exclude: Exclude::new(&request.exclude)?,
        };
        let run = Run { memory: request.job.memory.unwrap_or(settings.memory), ..Run::default() };
        let settings = settings.clone();
        Ok(Self {
            request,
            upload,
            copy_timeout,
            settings,
            command,
            limits,
            rules,
            workdir,
            guest: None,
            run,
            collected: None,
        })
    }

    pub fn is_code(&self) -> bool {
        self.command.is_code()
    }

    pub fn is_streamed(&self) -> bool {
        self.request.stream.is_some()
    }

    pub fn has_terminal(&self) -> bool {
        self.request.stream.as_ref().is_some_and(|stream| stream.terminal.is_some())
    }

    /// If more input is to come, a pipe for it. The job's own must be written there first.
    pub fn open_stdin(&mut self) -> Option<(Input<'static>, InputWriter, Vec<u8>)> {
        self.request.stream.as_ref().filter(|stream| stream.stdin)?;
        let (input, writer) = Input::pipe();
        Some((input, writer, take(&mut self.request.job.stdin.0)))
    }

    pub fn carry_out(
        &mut self,
        sandbox: &mut Session,
        stdin: Option<Input>,
        outbox: Option<&Outbox>,
    ) {
        self.run.start_time = sandbox.start_time();
        let outcome = self.try_carry_out(sandbox, stdin, outbox);
        self.run.errors.extend(outcome.err());
        self.run.restore = Some(sandbox.restore());
    }

    pub fn answer(&self) -> Answer<'_> {
        Answer { object: self.run.to_object(), collected: &self.collected }
    }

    pub fn remarks(&self) -> Vec<String> {
        self.run.remarks(self.limits)
    }

    /// What a list of the sandbox's commands would say of it.
    fn spec(&self) -> Spec {
        let Request { job, workdir, .. } = &self.request;
        let text = |Bytes(bytes): &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Spec {
            words: job.command.iter().chain(&job.args).flatten().map(text).collect(),
            workdir: workdir.as_ref().map(text),
            // Input that was cut off must not seem to have ended.
            has_stdin: true,
            has_terminal: self.has_terminal(),
            timeout: self.limits.timeout,
            ..Spec::default()
        }
    }

    fn try_carry_out(
        &mut self,
        sandbox: &mut Session,
        stdin: Option<Input>,
        outbox: Option<&Outbox>,
    ) -> Result<()> {
        let mut spec = self.guest.is_some().then(|| self.spec());
        let Self { request: Request { job, copy_in, stream, .. }, settings, workdir, .. } = self;
        // The command may run for long, and needs none of this kept.
        take(copy_in).iter().try_for_each(|archive| archive.put(sandbox, settings))?;
        self.upload.take().map_or(Ok(()), |body| upload::put(body, sandbox, settings))?;
        job.put_files(sandbox, settings, workdir)?;
        job.files.clear();

        let is_tapped = stream.as_ref().is_some_and(|stream| !stream.capture);
        let tap = |outbox| [Event::Stdout, Event::Stderr].map(|event| Tap { event, outbox });
        let mut taps = outbox.filter(|_| is_tapped).map(tap);
        let (processes, mut borrowed) = (self.guest.as_ref().map(|it| &it.processes), None);
        let mut on_start =
            |pid| borrowed = processes.zip(spec.take()).map(|(all, it)| all.borrow(pid, it));
        let stdin = stdin.unwrap_or(Input::bytes(&job.stdin.0));
        let mut stdio = Stdio::default().stdin(stdin).on_start(&mut on_start);
        if let Some([stdout, stderr]) = &mut taps {
            stdio = stdio.stdout(Output::Writer(stdout)).stderr(Output::Writer(stderr));
        }
        outbox.into_iter().for_each(|outbox| outbox.begin(self.limits.timeout));
        let mut collected = Ok(());
        if stream.as_ref().is_some_and(|stream| stream.copies_only) {
            self.run.has_no_command = true;
        } else {
            let report = self.run.report.insert(sandbox.run_with(&self.command, stdio)?);
            drop(borrowed);
            collected = job.collect(sandbox, workdir, &self.rules, report, &mut self.collected);
        }
        let is_whole = self.run.report.as_ref().is_none_or(|report| report.crash.is_none());
        let Some(outbox) = outbox.filter(|_| is_whole) else { return collected };
        for path in stream.iter().flat_map(|it| &it.copy_out) {
            outbox.begin(self.copy_timeout);
            let path = path.clone().into_os_string();
            let send = |entry: &Entry, content: &mut dyn Read| send(entry, content, outbox);
            let failure = sandbox.export(path, self.rules.limit, send).err();
            outbox
                .send(&Event::Copied(failure.map(|error| error.to_string())))
                .map_err(Error::Output)?;
        }
        collected
    }
}

fn send(entry: &Entry, content: &mut dyn Read, outbox: &Outbox) -> io::Result<()> {
    outbox.send(&Event::Entry(Item::of(entry)?))?;
    loop {
        let mut piece = Vec::new();
        if content.take(PIECE).read_to_end(&mut piece)? == 0 {
            return Ok(());
        }
        outbox.send(&Event::Data(Bytes(piece)))?;
    }
}

/// Makes events of a stream of output.
struct Tap<'a> {
    event: fn(Bytes) -> Event,
    outbox: &'a Outbox,
}

impl Write for Tap<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outbox.send(&(self.event)(Bytes(bytes.into()))).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
