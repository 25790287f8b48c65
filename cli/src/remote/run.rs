//! `run` and `eval` on a server: output and copies come as events, and input goes as messages.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde::Deserialize;
use serde_json::{Map, Value};
use thawbox::copy::CopyOut;
use thawbox::{Error, Result, TerminalSize};
use thawbox_jobs::{Bytes, Event, Message, Request, Run, Stats, to_line};

use super::Remote;
use super::events::Events;
use crate::console::{print, report_error, say, show_stats};
use crate::signals::{Signals, Target};
use crate::stdio::blocking::Blocking;
use crate::stdio::{stdin, terminal};

/// The result object, as the server has written it.
type Object = Map<String, Value>;

pub struct Plan {
    pub remote: Remote,
    pub request: Request,
    pub outward: Vec<CopyOut>,
}

/// Returns the exit status.
pub fn run(is_json: bool, plan: impl FnOnce() -> Result<Plan>) -> u8 {
    // What has gone wrong on this side.
    let mut own = Run::default();
    let plan = plan();
    let wants_stats = plan.as_ref().is_ok_and(|plan| plan.request.job.stats);
    let object = plan.and_then(|plan| exchange(plan, is_json, &mut own));
    let object = object.map_err(|error| own.errors.insert(0, error)).ok();
    own.notes.iter().for_each(say);
    own.errors.iter().for_each(say);

    if let Some(object) = object.as_ref().filter(|_| wants_stats) {
        show_stats(object.get("stats").and_then(|it| Stats::deserialize(it).ok()), is_json);
    }

    let object = merge(object, &own);
    let status = object.get("exit_code").and_then(Value::as_u64).and_then(|it| it.try_into().ok());
    match is_json.then(|| print(&to_line(&object))) {
        Some(Err(error)) => report_error(&error),
        _ => status.unwrap_or(crate::FAILURE),
    }
}

/// As on one host, the command's own failure outranks a later one of a copy.
fn merge(theirs: Option<Object>, own: &Run) -> Object {
    let Ok(Value::Object(mut ours)) = serde_json::to_value(own.to_object()) else {
        return theirs.unwrap_or_default();
    };
    let Some(mut theirs) = theirs else { return ours };
    if let Some(Value::String(error)) = ours.remove("error") {
        let earlier = theirs.get("error").and_then(Value::as_str).map(|it| format!("{it}\n"));
        theirs.insert("error".into(), (earlier.unwrap_or_default() + &error).into());
        if theirs.get("exit_code") == Some(&0.into()) {
            theirs.extend(
                ["outcome", "exit_code"].into_iter().filter_map(|it| ours.remove_entry(it)),
            );
        }
    }
    theirs
}

fn exchange(plan: Plan, is_json: bool, own: &mut Run) -> Result<Object> {
    let lost = |cause| Error::InvalidInput(format!("lost the run on the server: {cause}"));
    let Plan { remote, mut request, outward } = plan;
    let stream = request.stream.get_or_insert_default();
    let has_terminal = stream.terminal.is_some();
    let has_input = !stream.copies_only && stdin::is_available();
    stream.stdin = has_input;
    stream.copy_out = outward.iter().map(|copy| copy.source().into()).collect();
    let mut events = Events::new(remote.send(&request)?);
    let Event::Id(id) = events.next().map_err(lost)? else {
        return Err(lost(io::Error::other("it has no id")));
    };

    let control = Control { remote: remote.into(), id, is_cancelled: Arc::default() };
    let signals = Signals::watch(control.clone(), has_terminal)?;
    let raw_mode = terminal::RawMode::enter(has_terminal && !is_json)?;
    if has_input {
        stdin::forward_to(RemoteStdin(Some(control.clone())))?;
    }
    signals.forward_during(|| show_output(&mut events, &control, own)).map_err(lost)?;
    drop(raw_mode);
    if matches!(events.peek().map_err(lost)?, Event::Entry(_) | Event::Copied(_)) {
        // The server cannot be asked to stop a copy and go on, so giving up ends this process.
        control.is_cancelled.store(true, Ordering::Relaxed);
        signals.hold_during(|| outward.iter().for_each(|copy| save(copy, &mut events, own)));
    } else {
        let guests = outward.iter().map(|copy| copy.source().display());
        own.notes.extend(guests.map(|guest| format!("{guest} was not copied out")));
    }
    signals.begin_report();
    loop {
        match events.next().map_err(lost)? {
            Event::Remark(remark) => say(remark),
            Event::Result(object) => {
                return serde_json::from_str(object.get()).map_err(|cause| lost(cause.into()));
            }
            _ => {}
        }
    }
}

fn show_output(events: &mut Events<impl Read>, control: &Control, own: &mut Run) -> io::Result<()> {
    let mut has_failed = false;
    loop {
        let written = match events.next()? {
            Event::Stdout(bytes) => Blocking(io::stdout()).write_all(&bytes),
            Event::Stderr(bytes) => Blocking(io::stderr()).write_all(&bytes),
            other => {
                events.put_back(other);
                return Ok(());
            }
        };
        if let Some(cause) = written.err().filter(|_| !std::mem::replace(&mut has_failed, true)) {
            control.signal(libc::SIGPIPE as u8);
            own.errors
                .extend((cause.kind() != ErrorKind::BrokenPipe).then_some(Error::Output(cause)));
        }
    }
}

fn save(copy: &CopyOut, events: &mut Events<impl Read>, own: &mut Run) {
    let mut is_read = false;
    let copied = copy.apply_from(|path, visit| match std::mem::replace(&mut is_read, true) {
        false => events.export(visit),
        // The server sends each copy once, so a hard link to what was left out is left out too.
        true => Err(Error::GuestFile {
            path: path.display().to_string(),
            cause: ErrorKind::NotFound.into(),
        }),
    });
    if !is_read {
        // Its own error says more than this one could.
        let _ = events.export(&mut |_, _| Ok(()));
    }
    match copied {
        Ok(copied) => own.note_copy(&copied),
        Err(error) => own.errors.push(error),
    }
}

/// Sends messages to a run.
#[derive(Clone)]
struct Control {
    remote: Arc<Remote>,
    id: String,
    is_cancelled: Arc<AtomicBool>,
}

impl Control {
    fn send(&self, message: &Message) -> Result<()> {
        let client = &self.remote.client;
        let request = client
            .request(reqwest::Method::POST, &["v1", "run", "message"])
            .header("E2b-Sandbox-Id", &self.id);
        client.send(request.json(message)).map(drop)
    }

    /// Never blocks. A message that is lost is for a run that has ended, or is lost itself.
    fn post(&self, message: Message) {
        let control = self.clone();
        let _ = thread::Builder::new().spawn(move || control.send(&message));
    }
}

impl Target for Control {
    fn signal(&self, signal: u8) {
        self.post(Message { signal: Some(signal), ..Message::default() });
    }

    fn resize(&self, size: TerminalSize) {
        self.post(Message { terminal: Some(size), ..Message::default() });
    }

    /// If the first does not end it, the second leaves. The server kills a run that has no client.
    fn cancel(&self) {
        if self.is_cancelled.swap(true, Ordering::Relaxed) {
            signal_hook::low_level::exit(128 + libc::SIGINT);
        }
        self.post(Message { cancel: true, ..Message::default() });
    }
}

/// The run's standard input. Dropping it ends that, unless a part has been lost.
struct RemoteStdin(Option<Control>);

impl Write for RemoteStdin {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let control = self.0.take().ok_or(ErrorKind::BrokenPipe)?;
        let message = Message { stdin: Bytes::copy_of(bytes), ..Message::default() };
        control.send(&message).map_err(io::Error::other)?;
        self.0 = Some(control);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for RemoteStdin {
    fn drop(&mut self) {
        self.0.iter().for_each(|it| it.post(Message { end_stdin: true, ..Message::default() }));
    }
}
