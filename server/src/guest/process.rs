//! Processes that outlive the request that started them. Each has a thread, which passes its output
//! to the [backlog](super::backlog).

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use thawbox::{Command, Handle, Input, Killed, Outcome, Output, Session, Stdio, Warmth};
use thawbox_jobs::Callback;
use tokio::sync::{Semaphore, oneshot, watch};

use super::backlog::{Backlog, Writer};
use super::log::{Saved, Stream};
use super::spec::{SIGKILL, Spec};
use super::{Events, Guest, Stdin};
use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::journal::Level;
use crate::lock;

/// The most that clients can have running in one sandbox. Their children do not count.
const MAX_PROCESSES: usize = 256;

const KILL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Process {
    pub pid: u32,
    pub spec: Spec,
    pub handle: Handle,
    pub stdin: Stdin,
    /// Only code that this server has started has any.
    pub warmth: Option<Warmth>,
    deadline: Option<Instant>,
    log: Writer,
    has_ended: watch::Sender<bool>,
}

/// What a pause keeps of the commands beyond their [`Spec`].
#[derive(Serialize, Deserialize)]
pub struct Progress {
    logs: Vec<Saved>,
    time_left: BTreeMap<u32, Duration>,
}

pub struct Processes {
    pub backlog: Arc<Backlog>,
    running: Mutex<BTreeMap<u32, Arc<Process>>>,
    /// Those that a one-shot request runs by itself, with their deadlines.
    registered: Mutex<BTreeMap<u32, (Spec, Option<Instant>)>>,
    permits: Arc<Semaphore>,
    /// For commands that have ended, and whose background processes have not.
    followers: Semaphore,
}

/// Until it is dropped, a stored sandbox knows of a process that a request runs by itself. That
/// request is gone when the sandbox resumes, and the process is then kept like any other.
pub struct Registration<'a>(&'a Processes, u32);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        lock(&self.0.registered).remove(&self.1);
    }
}

impl Default for Processes {
    fn default() -> Self {
        let permits = Arc::new(Semaphore::new(MAX_PROCESSES));
        let (backlog, running, registered) = Default::default();
        Self { backlog, running, registered, permits, followers: Semaphore::new(MAX_PROCESSES) }
    }
}

impl Processes {
    /// The right to run one more.
    pub fn enter(&self) -> Result<Permit> {
        self.permits.clone().try_acquire_owned().map_err(|_| {
            Failure::busy(format!("the sandbox runs {MAX_PROCESSES} commands, which is the limit"))
        })
    }

    pub fn get(&self, pid: u32) -> Option<Arc<Process>> {
        lock(&self.running).get(&pid).cloned()
    }

    /// Those that clients have started.
    pub fn list(&self) -> Vec<Arc<Process>> {
        lock(&self.running).values().filter(|it| !it.spec.is_hidden).cloned().collect()
    }

    /// Whether no client has a command or a request under way. Interpreters do not count.
    pub fn is_empty(&self) -> bool {
        let interpreters = lock(&self.running).values().filter(|it| it.spec.is_hidden).count();
        self.permits.available_permits() + interpreters >= MAX_PROCESSES
    }

    pub fn register(&self, pid: u32, spec: Spec) -> Registration<'_> {
        let deadline = spec.deadline();
        lock(&self.registered).insert(pid, (spec, deadline));
        Registration(self, pid)
    }

    pub(super) fn specs(&self) -> BTreeMap<u32, Spec> {
        self.all().into_iter().map(|(pid, (spec, _))| (pid, spec)).collect()
    }

    pub(super) fn save(&self) -> Progress {
        let (all, now) = (self.all().into_iter(), Instant::now());
        let time_left =
            all.filter_map(|(pid, (_, end))| Some((pid, end?.saturating_duration_since(now))));
        Progress { logs: self.backlog.save(), time_left: time_left.collect() }
    }

    fn all(&self) -> BTreeMap<u32, (Spec, Option<Instant>)> {
        let mut all = lock(&self.registered).clone();
        all.extend(lock(&self.running).values().map(|it| (it.pid, (it.spec.clone(), it.deadline))));
        all
    }
}

impl Process {
    pub fn listen(&self) -> Option<Events> {
        self.log.listen()
    }

    /// Kills it, and waits until it has gone, unless the guest takes unduly long.
    pub async fn kill(&self) {
        let mut has_ended = self.has_ended.subscribe();
        self.signal(SIGKILL);
        let _ = tokio::time::timeout(KILL_PATIENCE, has_ended.wait_for(|it| *it)).await;
    }

    pub fn signal(&self, signal: u8) {
        self.handle.signal(signal);
        // An interpreter's interrupt comes only once its output is being dropped.
        if !self.spec.is_hidden || signal == SIGKILL {
            self.log.hurry(Instant::now());
        }
    }
}

type Started = oneshot::Receiver<(Arc<Process>, Events)>;

impl Guest {
    /// Returns once the process has its id, with all its events.
    pub async fn start(
        self: &Arc<Self>,
        command: Command,
        spec: Spec,
    ) -> Result<(Arc<Process>, Events)> {
        let (started, failed) = self.launch(command, spec, None)?;
        match started.await {
            Ok(started) => Ok(started),
            Err(_) => {
                Err(failed.await.unwrap_or_else(|_| Failure::gone("the process never started")))
            }
        }
    }

    pub(super) fn attach(
        self: &Arc<Self>,
        specs: BTreeMap<u32, Spec>,
        progress: Option<&Progress>,
    ) -> Result<()> {
        for (pid, log) in progress.iter().flat_map(|it| self.processes.backlog.restore(&it.logs)) {
            let guest = self.clone();
            spawn(move || guest.follow(pid, &log))?;
        }
        specs.into_iter().try_for_each(|(pid, spec)| {
            let timeout = progress.and_then(|it| it.time_left.get(&pid).copied());
            self.launch(Command::attach(pid), Spec { timeout, ..spec }, Some(pid)).map(drop)
        })
    }

    fn launch(
        self: &Arc<Self>,
        mut command: Command,
        spec: Spec,
        known_pid: Option<u32>,
    ) -> Result<(Started, oneshot::Receiver<Failure>)> {
        command.timeout(spec.timeout);
        let permit = self.processes.enter()?;
        let (guest, mut view) = (self.clone(), self.sandbox.open());
        let (input, stdin) = match spec.has_stdin.then(Input::pipe) {
            Some((input, writer)) => (input, Stdin::new(writer)),
            None => Default::default(),
        };
        let deadline = spec.deadline();
        let ((announce, started), (fail, failed)) = (oneshot::channel(), oneshot::channel());
        let mut parts = Some((spec, view.handle(), stdin, announce));
        let mut register = move |guest: &Self, pid, warmth| {
            let (spec, handle, stdin, announce) = parts.take()?;
            let log = guest.processes.backlog.open(pid, &spec);
            deadline.into_iter().for_each(|deadline| log.hurry(deadline));
            let has_ended = watch::Sender::new(false);
            let process =
                Arc::new(Process { pid, spec, handle, stdin, warmth, deadline, log, has_ended });
            lock(&guest.processes.running).insert(pid, process.clone());
            if known_pid.is_none() {
                guest.note(Level::Info, "command started", pid, &process.spec);
                let _ = announce.send((process.clone(), process.listen()?));
            }
            Some(process)
        };
        let process = OnceCell::<Arc<Process>>::new();
        known_pid.and_then(|pid| process.set(register(self, pid, None)?).ok());
        let attend = move || {
            let mut on_start =
                |pid, warmth| _ = register(&guest, pid, warmth).map(|it| process.set(it));
            let outcome = run(
                &guest,
                &mut view,
                &command,
                input,
                &|| Some(&process.get()?.log),
                &mut on_start,
            );
            process.get().and_then(|it| lock(&guest.processes.running).remove(&it.pid));
            process.get().inspect(|it| _ = it.has_ended.send_replace(true));
            drop((permit, register));
            if let Err(failure) = &outcome {
                let _ = fail.send(failure.clone());
            }
            let Some(Process { pid, spec, log, .. }) = process.get().map(Arc::as_ref) else {
                return;
            };
            let (level, ending) = describe_end(&outcome);
            guest.note(level, &format!("command {ending}"), *pid, spec);
            // A terminal hangs up with its first process.
            let may_leave_output = outcome.is_ok() && !spec.is_hidden && !spec.has_terminal;
            log.set_followed(may_leave_output);
            log.end(outcome);
            drop(view);
            if may_leave_output {
                guest.follow(*pid, log);
            }
        };
        spawn(attend).and(Ok((started, failed)))
    }

    /// Writes to the journal about a client's command.
    fn note(&self, level: Level, message: &str, pid: u32, spec: &Spec) {
        if let Some(journal) = self.journal.get().filter(|_| !spec.is_hidden) {
            let fields = [("pid", &*pid.to_string()), ("command", &spec.words.join(" "))];
            journal.write(level, message, &fields);
        }
    }

    /// Adds to a command's log what it has left in the background, until all that has ended.
    fn follow(&self, pid: u32, log: &Writer) {
        if let Ok(_turn) = self.processes.followers.try_acquire() {
            let (mut view, mut command) = (self.sandbox.open(), Command::attach(pid));
            // Most have left nothing, and the guest refuses.
            let _ = run(
                self,
                &mut view,
                command.timeout(None),
                Input::default(),
                &|| Some(log),
                &mut |_, _| {},
            );
        }
        log.set_followed(false);
    }
}

fn describe_end(outcome: &Result<Outcome>) -> (Level, String) {
    match outcome {
        Ok(Outcome::Exited(0)) => (Level::Info, "exited with 0".into()),
        Ok(Outcome::Exited(code)) => (Level::Warn, format!("exited with {code}")),
        Ok(Outcome::Signaled(signal)) => (Level::Warn, format!("ended by signal {signal}")),
        Ok(Outcome::Timeout) => (Level::Warn, "killed at its timeout".into()),
        Ok(Outcome::OutOfMemory) => (Level::Error, "killed for want of memory".into()),
        Ok(_) => (Level::Warn, "killed".into()),
        // As at a pause, after which it goes on.
        Err(failure) => (Level::Debug, format!("no longer attended: {failure}")),
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name("thawbox-process".into());
    thread.spawn(work).map(drop).map_err(Failure::no_thread)
}

/// A process has a `log` only once it has started.
fn run<'a>(
    guest: &Guest,
    view: &mut Session,
    command: &Command,
    input: Input,
    log: &dyn Fn() -> Option<&'a Writer>,
    on_start: &mut dyn FnMut(u32, Option<Warmth>),
) -> Result<Outcome> {
    let [mut stdout, mut stderr] = [Stream::Stdout, Stream::Stderr].map(|stream| {
        Callback(move |bytes| {
            log().inspect(|log| log.write(stream, bytes));
            Ok(())
        })
    });
    let warmth = Cell::new(None);
    let (mut on_warmth, mut on_start) =
        (|it| warmth.set(Some(it)), |pid| on_start(pid, warmth.take()));
    // Often it is a child that is killed, and its shell says no more than "Killed".
    let mut on_out_of_memory = |killed: &Killed| {
        let advice = guest.front_end.explain_kill(killed);
        log().inspect(|log| log.remark(&advice));
        *lock(&guest.last_kill) = Some(advice);
    };
    let mut on_no_space =
        |it| _ = log().inspect(|log| log.remark(&guest.front_end.explain_no_space(it)));
    let stdio = Stdio::default().stdin(input).on_warmth(&mut on_warmth).on_start(&mut on_start);
    let stdio = stdio.stdout(Output::Writer(&mut stdout)).stderr(Output::Writer(&mut stderr));
    let stdio = stdio.on_out_of_memory(&mut on_out_of_memory).on_no_space(&mut on_no_space);
    let report = view.run_with(command, stdio)?;
    report.crash.map_or(Ok(report.outcome), |reason| Err(thawbox::Error::Crashed(reason).into()))
}
