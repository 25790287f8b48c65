//! Runs one request within the server's limits, on a thread that may block, and makes its events.

use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use thawbox::{Command, Entry, Error, Input, Output, Result, Session, Settings, Stdio, Transfer};
use thawbox_jobs::{Bytes, Callback, Event, FrontEnd, Inputs, Item, Request, Run, Runner};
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
    pub runner: Runner,
    upload: Upload,
    /// The lasting sandbox, if it is not to have a fresh one.
    pub guest: Option<Arc<Guest>>,
}

impl Work {
    /// No limit on time is longer than `longest`, and that is also what no limit means.
    pub fn new(
        mut request: Request,
        upload: Upload,
        settings: &Settings,
        guest: Option<Arc<Guest>>,
        longest: Duration,
    ) -> Result<Self> {
        let cap = |time: Option<Duration>| Some(Limit(time.into_iter().chain([longest]).min()));
        request.job.timeout = cap(request.timeout());
        request.copy_timeout = cap(request.copy_timeout());
        request.max_copy_size = request.max_copy_size.map(|bytes| bytes.min(MAX_KEPT));
        if request.captures() {
            request.max_output = request.max_output.map(|bytes| bytes.min(MAX_KEPT));
        }
        let front_end = guest.as_ref().map_or(FrontEnd::OneShot, |guest| guest.front_end);
        Ok(Self { runner: Runner::new(request, settings, front_end)?, upload, guest })
    }

    /// A streamed request has an `outbox`, and may have a `pipe` in place of the job's input.
    pub fn run(self, session: &mut Session, pipe: Option<Input>, outbox: Option<&Outbox>) -> Run {
        let Self { mut runner, upload, guest } = self;
        let inputs = upload.map_or(Inputs::None, |body| Inputs::Upload(Box::new(body)));
        let (timeout, captures) = (runner.request().timeout(), runner.request().captures());
        let mut listing = guest.as_ref().map(|it| (&it.processes, describe(runner.request())));
        let mut run = runner.run(session, inputs, |session, command, stdin| {
            let mut writers = outbox.filter(|_| !captures).map(|outbox| {
                [Event::Stdout, Event::Stderr]
                    .map(|event| Callback(move |bytes| outbox.send(&event(Bytes::copy_of(bytes)))))
            });
            let mut _listed = None;
            let mut on_start =
                |pid| _listed = listing.take().map(|(all, it)| all.register(pid, it));
            let mut stdio = Stdio::default().stdin(pipe.unwrap_or(stdin)).on_start(&mut on_start);
            if let Some([stdout, stderr]) = &mut writers {
                stdio = stdio.stdout(Output::Writer(stdout)).stderr(Output::Writer(stderr));
            }
            outbox.inspect(|outbox| outbox.begin(timeout));
            session.run_with(command, stdio)
        });
        if let Some(outbox) = outbox.filter(|_| run.has_finished()) {
            run.errors
                .extend(copy_out(session, runner.request(), outbox).map_err(Error::Output).err());
        }
        run
    }
}

/// What a list of the sandbox's commands would say of it.
fn describe(request: &Request) -> Spec {
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    Spec {
        words: request.job.words().map(text).collect(),
        workdir: request.workdir.as_ref().map(text),
        // Input that was cut off must not seem to have ended.
        has_stdin: true,
        has_terminal: request.terminal().is_some(),
        timeout: request.timeout(),
        ..Spec::default()
    }
}

/// The client is told of a copy that fails. This fails only if the client cannot be told.
fn copy_out(session: &mut Session, request: &Request, outbox: &Outbox) -> io::Result<()> {
    let timeout = request.copy_timeout();
    for path in request.stream.iter().flat_map(|stream| &stream.copy_out) {
        outbox.begin(timeout);
        let send = |entry: &Entry, content: &mut dyn Read| send(entry, content, outbox);
        let failure = session.export(path.as_path(), Transfer::default().timeout(timeout), send);
        outbox.send(&Event::Copied(failure.err().map(|error| error.to_string())))?;
    }
    Ok(())
}

fn send(entry: &Entry, content: &mut dyn Read, outbox: &Outbox) -> io::Result<()> {
    outbox.send(&Event::Entry(Item::of(entry)?))?;
    loop {
        let mut piece = Vec::new();
        if content.take(PIECE).read_to_end(&mut piece)? == 0 {
            return Ok(());
        }
        outbox.send(&Event::Data(Bytes::owning(piece)))?;
    }
}
