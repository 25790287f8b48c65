//! Starts a job, and answers with its result or its events.
//!
//! The job's place is free once its thread has put the result in a spool, whether or not the client
//! reads. A client that goes away drops the task, which cancels the job.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use axum::response::Response;
use futures_util::FutureExt;
use serde::Serialize;
use thawbox::{Error, Handle, Input, Session, Task};
use thawbox_jobs::{Event, Message, Run, to_line};

use super::outbox::Outbox;
use super::work::Work;
use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::guest::Stdin;
use crate::service::Service;
use crate::spool::Spool;
use crate::{lock, stream};

/// What is left to do once there is a sandbox.
type SessionFn = Box<dyn FnOnce(&mut Session) -> thawbox::Result<Spool> + Send>;

/// The streamed runs, for their messages.
#[derive(Clone, Default)]
pub struct Runs(Arc<Mutex<HashMap<String, Controls>>>);

type Controls = (Handle, Stdin, Arc<Outbox>);

impl Runs {
    pub async fn tell(&self, id: &str, message: Message) -> Result<()> {
        let run = lock(&self.0).get(id).cloned();
        let (handle, stdin, outbox) =
            run.ok_or_else(|| Failure::not_found(format!("no run has the id {id:?}")))?;
        let Message { stdin: input, end_stdin, signal, terminal, cancel } = message;
        signal.into_iter().for_each(|signal| handle.signal(signal));
        terminal.into_iter().for_each(|size| handle.resize(size));
        if cancel {
            handle.cancel();
        }
        if cancel || signal.is_some() {
            outbox.hurry();
        }
        if !input.is_empty() {
            stdin.write(input.0.into()).await?;
        }
        if end_stdin {
            stdin.close().await;
        }
        Ok(())
    }
}

pub async fn answer(
    service: Arc<Service>,
    runs: Runs,
    work: Work,
    permit: Permit,
    spawn: impl FnOnce(SessionFn) -> Task<Spool>,
) -> Result<Response> {
    let (mut last, request) = (service.answers.open(), work.runner.request());
    let Some(stream) = &request.stream else {
        let task = spawn(Box::new(move |session| {
            let run = work.run(session, None, None);
            last.keep_line(&run.to_object()).map_err(Error::Output)?;
            drop((run, permit));
            Ok(last)
        }));
        return Ok(task.await?.into_json());
    };

    let id = service.new_id()?;
    let outbox =
        Arc::new(Outbox::new(service.clone(), work.guest.is_none(), stream.terminal.is_some()));
    outbox.send(&Event::Id(id.clone())).map_err(Error::Output)?;
    // The job's own input goes first into the pipe that messages write to.
    let (pipe, stdin, first) = match stream.stdin.then(Input::pipe) {
        Some((pipe, writer)) => (Some(pipe), Stdin::new(writer), request.job.stdin.to_vec()),
        None => Default::default(),
    };
    let events = outbox.clone();
    let task = spawn(Box::new(move |session| {
        write_ending(&mut last, &work.run(session, pipe, Some(&events))).map_err(Error::Output)?;
        drop(permit);
        Ok(last)
    }));
    if !first.is_empty() {
        // Polled here, it is ahead of any message. The write goes on by itself.
        stdin.write(first).now_or_never();
    }
    lock(&runs.0).insert(id.clone(), (task.handle(), stdin, outbox.clone()));
    let run = Streamed { service, runs, id, outbox, task, last: None };
    let pieces = futures_util::stream::unfold(run, async |mut run| {
        Some((run.next_piece().await.ok().filter(|piece| !piece.is_empty())?, run))
    });
    Ok(stream::respond("application/x-ndjson", pieces, b"\n".into()))
}

/// The client's end of a streamed run.
struct Streamed {
    service: Arc<Service>,
    runs: Runs,
    id: String,
    outbox: Arc<Outbox>,
    task: Task<Spool>,
    /// The last events, once the task has ended.
    last: Option<Spool>,
}

impl Streamed {
    /// Empty at the end. It never waits in the middle of a line.
    async fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        loop {
            match (self.outbox.next_piece()?, &mut self.last) {
                (piece, _) if !piece.is_empty() => return Ok(piece),
                (_, Some(last)) => return last.next_piece(),
                (_, None) => {}
            }
            tokio::select! {
                last = &mut self.task => self.last = Some(last.or_else(|it| self.failed(it))?),
                () = self.outbox.has_news.notified() => {}
            }
        }
    }

    /// The last events of a job that got no sandbox.
    fn failed(&self, error: Error) -> io::Result<Spool> {
        let mut last = self.service.answers.open();
        write_ending(&mut last, &error.into()).and(Ok(last))
    }
}

impl Drop for Streamed {
    fn drop(&mut self) {
        lock(&self.runs.0).remove(&self.id);
        self.outbox.close();
    }
}

fn write_ending(spool: &mut Spool, run: &Run) -> io::Result<()> {
    /// An [`Event::Result`] that needs no copy of its text.
    #[derive(Serialize)]
    struct Last<T> {
        result: T,
    }
    for remark in run.remarks() {
        spool.keep(to_line(&Event::Remark(remark)).as_bytes())?;
    }
    spool.keep_line(&Last { result: run.to_object() })
}
