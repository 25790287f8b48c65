//! Interpreters that keep their state from one piece of code to the next.
//!
//! Each is a process, whose side is in `server/interpreters`. It reads a line of JSON with `id`,
//! `code` and `env`, and writes lines of JSON in the form of E2B's `/execute`, between a line
//! `begin ID` and a line `end`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use thawbox::{Command, Outcome, Runtime};
use tokio::sync::mpsc;

use super::{Event, Events, Guest, Process, Processes, Spec, Variables};
use crate::failure::{Failure, Result};
use crate::{lock, random};

const MAX_CONTEXTS: usize = 64;
const MAX_LINE: usize = 64 << 20;

/// How long code that nobody waits for has between its interrupt and the end of its interpreter.
const GRACE: Duration = Duration::from_secs(3);

const SIGINT: u8 = 2;
const SIGKILL: u8 = 9;

/// One of an interpreter's messages, with its newline.
pub type Line = Vec<u8>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    Javascript,
}

impl Language {
    pub fn parse(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "python" | "python3" => Ok(Self::Python),
            "javascript" | "js" => Ok(Self::Javascript),
            _ => Err(Failure::unsupported(
                &format!("the language {name:?}"),
                "use python or javascript, or run a command",
            )),
        }
    }

    pub fn usual(runtime: Runtime) -> Self {
        if runtime == Runtime::Node { Self::Javascript } else { Self::Python }
    }

    /// Only Python's can be the runtime that is waiting, which ends with its code's event loop.
    fn command(self, runtime: Runtime) -> Command {
        const PYTHON: &str = include_str!("../../interpreters/interpreter.py");
        const NODE: &str = include_str!("../../interpreters/interpreter.js");
        match (self, runtime) {
            (Self::Python, Runtime::Python) => Command::code(PYTHON),
            (Self::Python, _) => Command::new("python3").args(["-c", PYTHON]).clone(),
            (Self::Javascript, _) => Command::new("node").args(["-e", NODE]).clone(),
        }
    }
}

#[derive(Serialize)]
pub struct Context {
    pub id: String,
    pub language: Language,
    pub cwd: String,
    /// It starts with its first code, and again after it has ended.
    #[serde(skip)]
    interpreter: Mutex<Option<Arc<Process>>>,
    #[serde(skip)]
    turn: tokio::sync::Mutex<()>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Saved {
    id: String,
    language: Language,
    cwd: String,
    pid: Option<u32>,
}

#[derive(Default)]
pub struct Contexts(Mutex<Vec<Arc<Context>>>);

impl Contexts {
    pub fn list(&self) -> Vec<Arc<Context>> {
        lock(&self.0).clone()
    }

    pub fn get(&self, id: &str) -> Result<Arc<Context>> {
        let found = lock(&self.0).iter().find(|context| context.id == id).cloned();
        found.ok_or_else(|| Failure::not_found(format!("the sandbox has no context {id:?}")))
    }

    pub fn create(&self, language: Language, cwd: String) -> Result<Arc<Context>> {
        self.find_or_add(random::name()?, language, cwd)
    }

    /// The one for code that names no context.
    pub fn default_for(&self, language: Language, cwd: String) -> Result<Arc<Context>> {
        let id = match language {
            Language::Python => "default",
            Language::Javascript => "javascript",
        };
        self.find_or_add(id.into(), language, cwd)
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.get(id)?.restart();
        lock(&self.0).retain(|context| context.id != id);
        Ok(())
    }

    fn find_or_add(&self, id: String, language: Language, cwd: String) -> Result<Arc<Context>> {
        let mut all = lock(&self.0);
        if let Some(context) = all.iter().find(|context| context.id == id) {
            return Ok(context.clone());
        } else if all.len() >= MAX_CONTEXTS {
            return Err(Failure::invalid(format!(
                "a sandbox can have {MAX_CONTEXTS} contexts; remove some"
            )));
        }
        let context = Context::new(id, language, cwd, None);
        all.push(context.clone());
        Ok(context)
    }

    pub(super) fn save(&self) -> Vec<Saved> {
        let save = |it: &Arc<Context>| {
            let pid = lock(&it.interpreter).as_ref().map(|process| process.pid);
            Saved { id: it.id.clone(), language: it.language, cwd: it.cwd.clone(), pid }
        };
        self.list().iter().map(save).collect()
    }

    pub(super) fn adopt(&self, saved: Vec<Saved>, processes: &Processes) {
        lock(&self.0).extend(saved.into_iter().map(|Saved { id, language, cwd, pid }| {
            Context::new(id, language, cwd, pid.and_then(|pid| processes.get(pid)))
        }));
    }
}

impl Context {
    fn new(
        id: String,
        language: Language,
        cwd: String,
        process: Option<Arc<Process>>,
    ) -> Arc<Self> {
        Arc::new(Self { id, language, cwd, interpreter: process.into(), turn: Default::default() })
    }

    /// Forgets its state, and ends any code that runs.
    pub fn restart(&self) {
        lock(&self.interpreter).take().into_iter().for_each(|it| it.handle.signal(SIGKILL));
    }

    /// Runs `code` once earlier code is done. Dropping the lines interrupts it.
    pub fn execute(
        self: Arc<Self>,
        guest: Arc<Guest>,
        code: String,
        env: Variables,
    ) -> mpsc::Receiver<Line> {
        let (lines, receiver) = mpsc::channel(16);
        tokio::spawn(async move {
            let _turn = tokio::select! {
                turn = self.turn.lock() => turn,
                () = lines.closed() => return,
            };
            if let Err(failure) = self.converse(&guest, &code, &env, &lines).await {
                self.restart();
                let (name, value) = ("InterpreterError", failure.message);
                let error = json!({"type": "error", "name": name, "value": value, "traceback": ""});
                let _ = lines.send(format!("{error}\n").into()).await;
            }
        });
        receiver
    }

    async fn converse(
        &self,
        guest: &Arc<Guest>,
        code: &str,
        env: &Variables,
        lines: &mpsc::Sender<Line>,
    ) -> Result<()> {
        let (process, events) = self.interpreter(guest).await?;
        let id = random::name()?;
        let order = format!("{}\n", json!({"id": id, "code": code, "env": env}));
        let talk = async {
            // If the order is lost, the interpreter has ended, and its events say why.
            let send = async { process.stdin.write(order.into()).await.or(Ok(())) };
            tokio::try_join!(send, relay(events, &id, lines)).map(drop)
        };
        let give_up = async {
            lines.closed().await;
            process.handle.signal(SIGINT);
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            outcome = talk => outcome,
            () = give_up => Err(Failure::internal("the code ignored its interrupt")),
        }
    }

    async fn interpreter(&self, guest: &Arc<Guest>) -> Result<(Arc<Process>, Events)> {
        let running = lock(&self.interpreter).clone();
        if let Some(running) = running.and_then(|it| it.listen().map(|events| (it, events))) {
            return Ok(running);
        }
        let mut command = self.language.command(guest.settings.runtime);
        guest.furnish(command.workdir(&self.cwd));
        let spec = Spec { has_stdin: true, is_hidden: true, ..Spec::default() };
        let (process, events) = guest.start(command, spec).await?;
        *lock(&self.interpreter) = Some(process.clone());
        Ok((process, events))
    }
}

/// Passes on the lines of the order `id`, and returns at their end.
async fn relay(mut events: Events, id: &str, lines: &mpsc::Sender<Line>) -> Result<()> {
    let (begin, mut has_begun) = (format!("begin {id}\n").into_bytes(), false);
    let (mut line, mut last_words) = (Line::new(), String::new());
    let outcome = loop {
        let bytes = match events.recv().await {
            Some(Event::Stdout(bytes)) => bytes,
            Some(Event::Stderr(bytes)) => {
                last_words = String::from_utf8_lossy(&bytes).into();
                continue;
            }
            Some(Event::End(outcome)) => break outcome?,
            None => break Outcome::Crashed,
        };
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend(piece);
            if line.len() > MAX_LINE {
                return Err(Failure::invalid(format!("a result is larger than {MAX_LINE} bytes")));
            } else if !line.ends_with(b"\n") {
                continue;
            }
            match std::mem::take(&mut line) {
                whole if !has_begun => has_begun = whole == begin,
                whole if whole == b"end\n" => return Ok(()),
                whole if whole == b"\n" => {}
                // With no reader, the rest is still awaited, so that the next code finds it idle.
                whole if whole.starts_with(b"{\"type\":") => _ = lines.send(whole).await,
                // A child has written to the interpreter's own standard output.
                stray => {
                    let output = json!({"type": "stdout", "text": String::from_utf8_lossy(&stray), "timestamp": 0});
                    let _ = lines.send(format!("{output}\n").into()).await;
                }
            }
        }
    };
    let how = match outcome {
        Outcome::OutOfMemory => "ran out of memory".into(),
        other => format!("ended with status {}", other.exit_code()),
    };
    let message = format!("the interpreter {how}, and its variables are lost. {last_words}");
    Err(Failure::internal(message.trim_end()))
}
