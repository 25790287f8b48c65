//! Interpreters that keep their state from one piece of code to the next.
//!
//! Each is a process, whose side is in `server/interpreters`. It reads [an order](Language::order) for
//! each cell, and [answers](super::relay) on its standard output.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use thawbox::Warmth;
use tokio::sync::{mpsc, oneshot};

use super::language::{Cell, Language};
use super::relay::{self, Line, relay};
use super::spec::SIGKILL;
use super::{Events, Guest, Process, Processes, Spec};
use crate::failure::{Failure, Result};
use crate::{lock, random};

/// The most that clients can make. Each language's default one comes on top.
const MAX_CONTEXTS: usize = 64;

/// How long code that nobody waits for has between its interrupt and the end of its interpreter.
const GRACE: Duration = Duration::from_secs(3);

const SIGINT: u8 = 2;

/// Tells an interpreter that it is a copy. Its children, who get this too, ignore it.
const SIGURG: u8 = 23;

/// What a piece of code found to run it.
pub enum Start {
    /// An interpreter that earlier code has used, or one made from the runtime that was waiting.
    Warm,
    /// The runtime that was waiting could not be used, for this reason.
    Cold(thawbox::ColdReason),
    /// The template's runtime is not one for its language.
    NoRuntime,
}

/// A cell that is running, or is waiting for its turn.
pub struct Execution {
    /// Dropping them interrupts it.
    pub lines: mpsc::Receiver<Line>,
    /// It is told before any line of the cell's own.
    pub start: oneshot::Receiver<Start>,
    /// The failure with which the lines end, if that is the end of the sandbox.
    pub loss: oneshot::Receiver<Failure>,
}

/// What clients are told of a context.
#[derive(Clone, Serialize, Deserialize)]
pub struct About {
    id: String,
    language: Language,
    cwd: String,
}

pub struct Context {
    pub about: About,
    /// It starts with its first code, and again after it has ended.
    interpreter: Mutex<Option<Arc<Process>>>,
    turn: tokio::sync::Mutex<()>,
    /// Its interpreter was lost while nobody listened, and the next code is to be told.
    has_news: AtomicBool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Saved {
    #[serde(flatten)]
    about: About,
    pid: Option<u32>,
    is_busy: bool,
}

#[derive(Default)]
pub struct Contexts(Mutex<Vec<Arc<Context>>>);

impl Guest {
    pub fn new_context(&self, language: Option<&str>, cwd: &Path) -> Result<Arc<Context>> {
        let language = Language::choose(language, self.settings.runtime)?;
        if self.contexts.list().iter().filter(|it| !it.is_default()).count() >= MAX_CONTEXTS {
            return Err(Failure::invalid(format!(
                "a sandbox can have {MAX_CONTEXTS} contexts; remove some"
            )));
        }
        Ok(self.contexts.find_or_add(random::name()?, language, cwd))
    }

    /// The one for code that names no context.
    pub fn default_context(&self, language: Option<&str>, cwd: &Path) -> Result<Arc<Context>> {
        let language = Language::choose(language, self.settings.runtime)?;
        Ok(self.contexts.find_or_add(language.default_context().into(), language, cwd))
    }

    /// As E2B lists them: the default ones of Python and JavaScript, and then the others by age.
    pub fn all_contexts(&self, cwd: &Path) -> Vec<Arc<Context>> {
        let add = |it: Language| self.contexts.find_or_add(it.default_context().into(), it, cwd);
        let first = [Language::Python, Language::Javascript].map(add);
        let mut others = self.contexts.list();
        others.retain(|it| first.iter().all(|other| other.about.id != it.about.id));
        first.into_iter().chain(others).collect()
    }
}

impl Contexts {
    pub fn list(&self) -> Vec<Arc<Context>> {
        lock(&self.0).clone()
    }

    pub fn get(&self, id: &str) -> Result<Arc<Context>> {
        let found = lock(&self.0).iter().find(|context| context.about.id == id).cloned();
        found.ok_or_else(|| Failure::not_found(format!("the sandbox has no context {id:?}")))
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.get(id)?.restart();
        lock(&self.0).retain(|context| context.about.id != id);
        Ok(())
    }

    fn find_or_add(&self, id: String, language: Language, cwd: &Path) -> Arc<Context> {
        let mut all = lock(&self.0);
        if let Some(context) = all.iter().find(|context| context.about.id == id) {
            return context.clone();
        }
        let context = Context::new(About { id, language, cwd: cwd.to_string_lossy().into() }, None);
        all.push(context.clone());
        context
    }

    pub(super) fn save(&self) -> Vec<Saved> {
        let save = |it: &Arc<Context>| {
            let pid = lock(&it.interpreter).as_ref().map(|process| process.pid);
            Saved { about: it.about.clone(), pid, is_busy: it.is_busy() }
        };
        self.list().iter().map(save).collect()
    }

    pub(super) fn adopt(&self, saved: Vec<Saved>, processes: &Processes) {
        lock(&self.0).extend(saved.into_iter().map(|Saved { about, pid, is_busy }| {
            let interpreter = pid.and_then(|pid| processes.get(pid));
            interpreter.iter().for_each(|it| it.signal(SIGURG));
            // Nobody waits for that code any more.
            interpreter.iter().filter(|_| is_busy).for_each(|it| it.signal(SIGINT));
            Context::new(about, interpreter)
        }));
    }
}

impl Context {
    fn new(about: About, process: Option<Arc<Process>>) -> Arc<Self> {
        let (interpreter, turn) = (process.into(), Default::default());
        Arc::new(Self { about, interpreter, turn, has_news: false.into() })
    }

    fn is_default(&self) -> bool {
        self.about.id == self.about.language.default_context()
    }

    /// Whether it is running code.
    pub fn is_busy(&self) -> bool {
        self.turn.try_lock().is_err()
    }

    /// Forgets its state, and ends any code that runs.
    pub fn restart(&self) {
        lock(&self.interpreter).take().into_iter().for_each(|it| it.signal(SIGKILL));
    }

    /// Runs `cell` once earlier code is done.
    pub fn execute(self: Arc<Self>, guest: Arc<Guest>, cell: &Cell) -> Result<Execution> {
        let id = random::name()?;
        let order = self.about.language.order(&id, cell)?;
        let ((lines, receiver), (tell_start, start)) = (mpsc::channel(16), oneshot::channel());
        let (tell_loss, loss) = oneshot::channel();
        tokio::spawn(async move {
            let _turn = tokio::select! {
                turn = self.turn.lock() => turn,
                () = lines.closed() => return,
            };
            if self.has_news.swap(false, Ordering::Relaxed) {
                let news = "[earlier code could not be stopped, so its interpreter was replaced, and the variables are lost]\n";
                let _ = lines.send(relay::output("stderr", news)).await;
            }
            if let Err(failure) = self.run_cell(&guest, &id, order, &lines, tell_start).await {
                self.restart();
                let (name, value) = ("InterpreterError", &failure.message);
                let error = json!({"type": "error", "name": name, "value": value, "traceback": ""});
                let is_told = lines.send(relay::to_line(&error.to_string())).await.is_ok();
                self.has_news.store(!is_told, Ordering::Relaxed);
                if failure.status == StatusCode::BAD_GATEWAY {
                    let _ = tell_loss.send(failure);
                }
            }
        });
        Ok(Execution { lines: receiver, start, loss })
    }

    async fn run_cell(
        &self,
        guest: &Arc<Guest>,
        id: &str,
        order: Vec<u8>,
        lines: &mpsc::Sender<Line>,
        tell_start: oneshot::Sender<Start>,
    ) -> Result<()> {
        let (process, events, start) = self.interpreter(guest, lines).await?;
        let _ = start.map(|start| tell_start.send(start));
        let uses_stderr = self.about.language == Language::Bash;
        let talk = async {
            // If the order is lost, the interpreter has ended, and its events say why.
            let send = async { process.stdin.write(order).await.or(Ok(())) };
            tokio::try_join!(send, relay(events, id, uses_stderr, lines)).map(drop)
        };
        let give_up = async {
            lines.closed().await;
            process.signal(SIGINT);
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            outcome = talk => outcome,
            () = give_up => Err(Failure::internal("the code ignored its interrupt")),
        }
    }

    /// A kernel of the first release does not always tell how code has started.
    async fn interpreter(
        &self,
        guest: &Arc<Guest>,
        lines: &mpsc::Sender<Line>,
    ) -> Result<(Arc<Process>, Events, Option<Start>)> {
        let earlier = lock(&self.interpreter).clone();
        if let Some(process) = earlier {
            if let Some(events) = process.listen() {
                return Ok((process, events, Some(Start::Warm)));
            }
            let news =
                "[the interpreter has ended since the last code, and the variables are lost]\n";
            let _ = lines.send(relay::output("stderr", news)).await;
        }
        let usual_user = guest.account(None).await?;
        let mut command = self.about.language.command(guest.settings.runtime, usual_user.uid);
        guest.apply_env(command.workdir(&self.about.cwd));
        let spec = Spec { has_stdin: true, is_hidden: true, ..Spec::default() };
        let is_code = command.is_code();
        let (process, events) = guest.start(command, spec).await?;
        *lock(&self.interpreter) = Some(process.clone());
        let start = match process.warmth.clone() {
            Some(Warmth::Warm) => Some(Start::Warm),
            Some(Warmth::Cold(reason)) => Some(Start::Cold(reason)),
            None => (!is_code).then_some(Start::NoRuntime),
        };
        Ok((process, events, start))
    }
}
