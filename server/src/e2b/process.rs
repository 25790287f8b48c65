//! `process.Process`: commands and terminals.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use thawbox::{Command, EntryKind, Outcome, TerminalSize};

use super::connect::{self, Binary, Framed, MAX_MESSAGE};
use super::extract::{AsUser, Opened};
use crate::failure::{Failure, Result};
use crate::guest::{Event, Events, Guest, Process, Spec, Variables};
use crate::request::{App, Json, Reply};
use crate::{auth, request};

#[derive(Deserialize)]
pub struct Start {
    process: Program,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Program {
    cmd: String,
    args: Vec<String>,
    envs: Variables,
    cwd: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Terminal {
    size: Size,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: u16,
    rows: u16,
}

impl From<Terminal> for TerminalSize {
    fn from(Terminal { size }: Terminal) -> Self {
        Self { rows: size.rows, columns: size.cols }
    }
}

/// Any request about a process that runs.
#[derive(Deserialize)]
pub struct About {
    process: Selector,
    input: Option<Input>,
    signal: Option<Value>,
    pty: Option<Terminal>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Selector {
    Pid(u32),
    Tag(String),
}

impl Selector {
    fn means(&self, pid: u32, tag: Option<&str>) -> bool {
        match self {
            Self::Pid(meant) => pid == *meant,
            Self::Tag(meant) => tag == Some(meant),
        }
    }
}

#[derive(Deserialize)]
struct Input {
    #[serde(alias = "pty")]
    stdin: Binary,
}

fn done() -> Reply {
    Ok(json!({}).into())
}

pub async fn start(
    AsUser(guest, user): AsUser,
    headers: HeaderMap,
    Framed(start): Framed<Start>,
) -> Result<Response> {
    let Start { process: Program { cmd, args, envs, cwd }, pty, tag, stdin } = start;
    let workdir =
        user.resolve(cwd.as_ref().or(guest.settings.commands_workdir.as_ref()).map_or("", |it| it));
    if workdir != user.home {
        // The engine would make it, where E2B's clients expect an error.
        let path = workdir.clone();
        let found = guest.call(move |_, view| Ok(view.try_stat(path, true)?)).await?;
        if found.is_none_or(|entry| entry.kind != EntryKind::Folder) {
            return Err(Failure::invalid(format!("cwd {} is not a folder", workdir.display())));
        }
    }
    let mut command = Command::new(&cmd);
    command.args(&args).user(user.uid, user.gid).workdir(workdir);
    command.env("HOME", &user.home).env("USER", &user.name).env("LOGNAME", &user.name);
    guest.apply_env(&mut command);
    envs.iter().for_each(|(name, value)| _ = command.env(name, value));
    pty.into_iter().for_each(|terminal| _ = command.terminal(terminal.into()));
    let limit = auth::text(&headers, "connect-timeout-ms").and_then(|text| text.parse().ok());
    let spec = Spec {
        words: [cmd].into_iter().chain(args).collect(),
        env: envs,
        workdir: cwd,
        tag,
        has_stdin: pty.is_some() || stdin.unwrap_or(true),
        has_terminal: pty.is_some(),
        is_hidden: false,
        timeout: limit.filter(|&ms| ms > 0).map(Duration::from_millis),
    };
    let (_, events) = guest.start(command, spec).await?;
    Ok(report(guest, events))
}

pub async fn connect(Extension(guest): Opened, Framed(about): Framed<About>) -> Result<Response> {
    let events = guest.processes.backlog.find(|pid, tag| about.process.means(pid, tag));
    events.map(|events| report(guest, events)).ok_or_else(|| unknown(&about.process))
}

pub async fn list(Extension(guest): Opened) -> axum::Json<Value> {
    let describe = |process: &Arc<Process>| {
        let Spec { words, env, workdir, tag, .. } = &process.spec;
        let config =
            json!({"cmd": words.first(), "args": words.get(1..), "envs": env, "cwd": workdir});
        json!({"pid": process.pid, "tag": tag, "config": config})
    };
    json!({"processes": Vec::from_iter(guest.processes.list().iter().map(describe))}).into()
}

pub async fn send_input(Extension(guest): Opened, Json(about): Json<About, MAX_MESSAGE>) -> Reply {
    let bytes = about.input.map(|input| input.stdin.0).unwrap_or_default();
    find(&guest, &about.process)?.stdin.write(bytes).await.and(done())
}

pub async fn stream_input(
    State(service): App,
    Extension(guest): Opened,
    body: Body,
) -> Result<Response> {
    #[derive(Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Message {
        Start { process: Selector },
        Data { input: Input },
        Keepalive {},
    }
    let (mut pieces, mut held) = (body.into_data_stream(), service.requests.open());
    let (mut head, mut target) = (Vec::new(), None);
    while let Some(piece) = request::next_piece(pieces.next()).await? {
        held.accept(&piece)?;
        while let Some(message) = connect::take_spooled(&mut held, &mut head)? {
            match (message, &target) {
                (Message::Start { process }, _) => target = Some(find(&guest, &process)?),
                (Message::Data { input }, Some(process)) => {
                    process.stdin.write(input.stdin.0).await?
                }
                (Message::Data { .. }, None) => {
                    return Err(Failure::invalid("input came before `start`"));
                }
                (Message::Keepalive {}, _) => {}
            }
        }
    }
    let answer =
        (held.len() == 0 && head.is_empty()).then(|| json!({})).ok_or_else(connect::cut_short);
    Ok(connect::respond(stream::iter([answer]), &Value::Null))
}

pub async fn close_stdin(Extension(guest): Opened, Json(about): Json<About>) -> Reply {
    let process = find(&guest, &about.process)?;
    if process.spec.has_terminal {
        return Err(Failure::invalid("a terminal's input cannot be closed; send Ctrl-D (0x04)"));
    }
    process.stdin.close().await;
    done()
}

pub async fn send_signal(Extension(guest): Opened, Json(about): Json<About>) -> Reply {
    let signal = about.signal.unwrap_or_default();
    let number = match (signal.as_str(), signal.as_u64()) {
        (Some("SIGNAL_SIGKILL"), _) => 9,
        (Some("SIGNAL_SIGTERM"), _) => 15,
        (_, Some(number @ 1..=64)) => number as u8,
        _ => return Err(Failure::invalid(format!("{signal} is not a signal"))),
    };
    let process = find(&guest, &about.process)?;
    match number {
        // The client's next request must not find it.
        9 => process.kill().await,
        _ => process.signal(number),
    }
    done()
}

pub async fn update(Extension(guest): Opened, Json(about): Json<About>) -> Reply {
    let process = find(&guest, &about.process)?;
    about.pty.into_iter().for_each(|terminal| process.handle.resize(terminal.into()));
    done()
}

fn find(guest: &Guest, selector: &Selector) -> Result<Arc<Process>> {
    let mut running = guest.processes.list().into_iter();
    running
        .find(|it| selector.means(it.pid, it.spec.tag.as_deref()))
        .ok_or_else(|| unknown(selector))
}

fn unknown(selector: &Selector) -> Failure {
    Failure::not_found(match selector {
        Selector::Pid(pid) => format!("no command has the process id {pid}"),
        Selector::Tag(tag) => format!("no command has the tag {tag:?}"),
    })
}

fn report(guest: Arc<Guest>, events: Events) -> Response {
    let pid = events.pid;
    let [stdout, stderr, newline] =
        if events.has_terminal { ["pty", "pty", "\r\n"] } else { ["stdout", "stderr", "\n"] };
    let data =
        |name: &str, bytes: &[u8]| Ok(json!({"data": {name: BASE64_STANDARD.encode(bytes)}}));
    let events = stream::unfold(events, async |mut events| Some((events.recv().await?, events)));
    let rest = events.map(move |event| match event {
        Event::Stdout(bytes) => data(stdout, &bytes),
        Event::Stderr(bytes) => data(stderr, &bytes),
        Event::Cut(len) => {
            let note = format!("[thawbox: {len} bytes of earlier output were cut]{newline}");
            data(stderr, note.as_bytes())
        }
        Event::End(outcome) => Ok(json!({"end": ending(&guest, outcome?)?})),
    });
    let all = stream::iter([Ok(json!({"start": {"pid": pid}}))]).chain(rest);
    let messages = all.map(|event| event.map(|event| json!({"event": event})));
    connect::respond(messages, &json!({"event": {"keepalive": {}}}))
}

/// As E2B gives it, a process that was killed has the code -1. For any other signal it has the code that
/// a shell gives, so that the result is the same whether or not the command's shell has waited for it.
fn ending(guest: &Guest, outcome: Outcome) -> Result<Value> {
    let (code, status) = match outcome {
        Outcome::Exited(code) => (i32::from(code), format!("exit status {code}")),
        Outcome::Timeout => {
            return Err(Failure::new(
                StatusCode::GATEWAY_TIMEOUT,
                "the command was killed at its timeout",
            ));
        }
        Outcome::OutOfMemory => (-1, format!("signal: killed, as {}", guest.explain_last_kill())),
        Outcome::Signaled(15) => (128 + 15, "signal: terminated".into()),
        Outcome::Signaled(signal) if signal != 9 => {
            (128 + i32::from(signal), format!("signal: {signal}"))
        }
        _ => (-1, "signal: killed".into()),
    };
    let (error, has_exited) =
        ((code != 0).then_some(&status), matches!(outcome, Outcome::Exited(_)));
    Ok(json!({"exitCode": code, "exited": has_exited, "status": status, "error": error}))
}
